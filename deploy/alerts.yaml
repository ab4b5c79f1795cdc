# Prometheus rules. They expect the scrape job to be named `waybill`.
groups:
  - name: waybill
    rules:
      # The slot is filling the database's disk. Set the threshold well under
      # `max_slot_wal_keep_size`.
      - alert: WaybillRetainsLog
        expr: max by (pipeline) (waybill_retained_wal_bytes) > 10e9
        for: 5m
      # Nothing is being delivered.
      - alert: WaybillStalled
        expr: min by (pipeline) (waybill_healthy) == 0
          or max by (pipeline) (waybill_lag_seconds unless waybill_snapshot_size > 0) > 300
        for: 2m
      # The retained log cannot be measured, so WaybillRetainsLog cannot fire.
      - alert: WaybillDatabaseDown
        expr: max by (pipeline) (waybill_database_up) == 0
        for: 2m
      # Every instance is a standby, so none is delivering.
      - alert: WaybillOnlyStandsBy
        expr: min by (pipeline) (waybill_standby) == 1
        for: 2m
      # A stopped pipeline reports nothing, and its slot still keeps the log.
      - alert: WaybillDown
        expr: up{job="waybill"} == 0 or absent(up{job="waybill"})
        for: 2m
      # Topics may no longer match their tables. Read the dead letters, and run `waybill verify`.
      - alert: WaybillGap
        expr: sum by (pipeline) (increase(waybill_dead_letters_total[15m])) > 0
      # waybill cannot make a topic equal its table. `waybill status` gives the cause and the fix.
      - alert: WaybillTableDrifted
        expr: max by (pipeline, table) (waybill_table_state{state="drifted"}) == 1
      # A table that the pipeline selects sends nothing. `waybill check --connect` gives the fix.
      - alert: WaybillTableNotCaptured
        expr: max by (pipeline) (waybill_uncaptured_tables) > 0
        for: 5m
