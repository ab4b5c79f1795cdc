//! Behaviour of managed services, reproduced on ordinary servers.

use waybill_testkit::{Flavour, Mysql};

use crate::harness::{Proxy, Shop, assert_lines, topic_setting};

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)";

#[test]
fn an_unknown_binlog_event_is_skipped_if_it_is_ignorable() {
    const ROWS_QUERY_LOG_EVENT: u8 = 29;
    const AURORA_EVENT: u8 = 100;
    let options = "--binlog-checksum=NONE --binlog-rows-query-log-events=ON";
    let server = Mysql::start(Flavour::Mysql, options).unwrap();
    let shop = Shop::on_mysql(&server, TABLE);
    shop.catch_up();
    let logs = shop.sql("INSERT INTO t VALUES (2); SHOW BINARY LOGS; FLUSH BINARY LOGS");
    let name = logs.lines().last().unwrap().split('|').next().unwrap();
    let path = std::path::Path::new(&shop.sql("SELECT @@log_bin_basename")).with_file_name(name);
    let mut log = std::fs::read(&path).unwrap();
    let text = b"INSERT INTO t VALUES (2)";
    // The event type is the fifth of the header's 19 bytes, and the text follows a length byte.
    let kind = log.windows(text.len()).position(|window| window == text).unwrap() - 20 + 4;
    assert_eq!(std::mem::replace(&mut log[kind], AURORA_EVENT), ROWS_QUERY_LOG_EVENT);
    std::fs::write(path, log).unwrap();
    shop.catch_up();
    assert_eq!(shop.replay("t"), [r#"{"id":1}"#, r#"{"id":2}"#]);
}

#[test]
fn snapshot_only_needs_no_grant_on_the_wal_functions() {
    let mut shop = Shop::new(&format!(
        "{TABLE}; CREATE ROLE $NAME LOGIN; GRANT SELECT ON t TO $NAME;
         REVOKE EXECUTE ON FUNCTION pg_current_wal_lsn, pg_current_wal_flush_lsn,
             pg_current_wal_insert_lsn FROM PUBLIC"
    ));
    shop.url = shop.url.replace("postgres@", &format!("{}@", shop.name));
    shop.configure("snapshot: only", "");
    shop.catch_up();
    assert_lines(&shop.lines(), r#"t {"id":1} {"id":1}"#);
    shop.waybill("status", &[]).succeeded();
    shop.waybill("verify", &[]).succeeded();
}

#[test]
fn the_checkpoint_topic_does_without_the_settings_that_a_cluster_refuses() {
    for (refused, segment_bytes) in
        [(&["8388608"][..], "52428800"), (&["segment.bytes", "unclean.leader"], "1073741824")]
    {
        let shop = Shop::new(TABLE);
        let proxy = Proxy::start();
        proxy.refuse_topic_settings(refused);
        shop.waybill("check", &["--connect", "--brokers", &proxy.brokers]).succeeded();
        shop.waybill("run", &["--until-caught-up", "--brokers", &proxy.brokers]).succeeded();
        let settings = ["cleanup.policy", "segment.bytes"]
            .map(|key| topic_setting(&shop.checkpoint_topic(), key));
        assert_eq!(settings, ["compact", segment_bytes]);
    }
}

#[test]
fn a_connection_cut_during_the_sasl_handshake_is_not_reported_as_a_wrong_password() {
    let shop = Shop::new(TABLE);
    let proxy = Proxy::start();
    proxy.on_request(|api, _| api != Proxy::SASL_HANDSHAKE);
    shop.configure(
        "",
        "client: {security.protocol: SASL_PLAINTEXT, sasl.mechanism: PLAIN, sasl.username: a, \
         sasl.password: b}",
    );
    let mut running = shop.spawn(&["--brokers", &proxy.brokers]);
    running.await_log("trying again");
    assert!(!running.log().contains("correct the user name"), "{}", running.log());
}
