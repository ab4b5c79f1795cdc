//! Setting up, logging in, inspecting and recovering a pipeline.

use serde_json::{Value, json};
use waybill_testkit::{Flavour, Mysql};

use super::{FLAVOURS, TABLE, both, ids, values};
use crate::harness::sql::series;
use crate::harness::{KAFKA, MARIADB, MYSQL, Pair, Shop, Writer, get};
use crate::verify::plant_and_find;

fn status(shop: &Shop) -> Value {
    serde_json::from_str(&shop.waybill("status", &["--json"]).succeeded().stdout).unwrap()
}

#[test]
fn check_names_each_wrong_setting_and_grant_and_its_statements_fix_them() {
    for flavour in FLAVOURS {
        let own = if flavour == Flavour::Mysql {
            "--gtid-mode=OFF --enforce-gtid-consistency=OFF \
             --binlog-row-value-options=PARTIAL_JSON"
        } else {
            ""
        };
        let options = format!(
            "--binlog-format=MIXED --binlog-row-image=MINIMAL --binlog-row-metadata=MINIMAL {own}"
        );
        let mut server = Mysql::start(flavour, &options).unwrap();
        let shop = Shop::on_mysql(
            &server,
            &format!(
                "{TABLE}; INSERT INTO t VALUES (1);
                 CREATE TABLE u (id int PRIMARY KEY, \
                     FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE);
                 CREATE USER app IDENTIFIED BY 'hush'"
            ),
        );
        let user = format!("DATABASE_URL={}", shop.url.replace("root", "app:hush"));
        let check = || shop.waybill("check", &["--connect", "--set", &user]);
        let ended = check().exited(
            1,
            &[
                "`binlog_format` is MIXED",
                "`binlog_row_image`",
                "`binlog_row_metadata`",
                "REPLICATION SLAVE",
                "REPLICATION CLIENT",
                "GRANT SELECT",
            ],
        );
        for (_, fix) in ended.stderr.lines().filter_map(|line| line.split_once("= fix: ")) {
            for statement in fix.split("; ").filter(|part| part.starts_with(char::is_uppercase)) {
                shop.sql(statement);
            }
        }
        check().succeeded();
        shop.waybill("run", &["--until-caught-up", "--set", &user]).succeeded();
        assert_eq!(ids(&shop), "1");
        server.restart(&format!("--binlog-ignore-db={}", shop.name)).unwrap();
        check().exited(1, &["does not log changes to the database"]);
        server.restart("--skip-log-bin").unwrap();
        check().exited(1, &["`log_bin` is OFF"]);
    }
    let shop = Shop::on_mysql(&MARIADB, "CREATE TABLE t (id int) WITH SYSTEM VERSIONING");
    shop.try_catch_up().exited(1, &["system-versioned"]);
}

#[test]
fn login_works_with_each_plugin_with_and_without_tls() {
    let certificates = Shop::on_mysql(&MYSQL, "");
    certificates.make_certificate();
    let [certificate, key] =
        ["c.pem", "k.pem"].map(|name| certificates.folder.path().join(name).display().to_string());
    for (flavour, plugins) in [
        (Flavour::Mysql, &["WITH caching_sha2_password", "WITH sha256_password"][..]),
        (Flavour::Mariadb, &[""]),
    ] {
        let server = Mysql::start(
            flavour,
            &format!("--ssl-cert={certificate} --ssl-key={key} --ssl-ca={certificate}"),
        )
        .unwrap();
        let shop = Shop::on_mysql(
            &server,
            &format!("{TABLE}; INSERT INTO t VALUES (1); CREATE USER app; GRANT ALL ON *.* TO app"),
        );
        let run = |password: &str, host: &str, query: &str| {
            let url = format!(
                "DATABASE_URL=mysql://app:{password}@{host}:{}/{}?{query}",
                server.port, shop.name
            );
            let ended = shop.waybill("run", &["--dry-run", "--until-caught-up", "--set", &url]);
            assert!(
                !ended.stderr.contains("hush") && (ended.code != Some(0) || ended.delivered() == 1)
            );
            ended
        };
        let verified = format!("ssl-mode=VERIFY_IDENTITY&ssl-ca={certificate}");
        for plugin in plugins {
            for query in [
                "ssl-mode=DISABLED",
                "",
                &verified,
                &format!("socket={}/socket", server.folder().display()),
            ] {
                // This also empties the server's cache of passwords.
                shop.sql(&format!(
                    "ALTER USER app IDENTIFIED {plugin} BY 'hush, and longer than twenty bytes'"
                ));
                run("hush,%20and%20longer%20than%20twenty%20bytes", "127.0.0.1", query).succeeded();
                run("hush", "127.0.0.1", query).exited(1, &["correct the user name and password"]);
            }
        }
        shop.sql("ALTER USER app IDENTIFIED BY 'hush' REQUIRE X509");
        run("hush", "localhost", &verified).exited(1, &["is not trusted", "`ssl-ca`"]);
        run("hush", "127.0.0.1", "ssl-mode=VERIFY_CA").exited(2, &["names no authority"]);
        run("hush", "127.0.0.1", "ssl-mode=VERIFY_IDENTITY").exited(1, &["is not trusted"]);
        run("hush", "127.0.0.1", &verified).exited(1, &["Access denied"]);
        run("hush", "127.0.0.1", &format!("{verified}&ssl-cert={certificate}&ssl-key={key}"))
            .succeeded();
    }
    let plain = format!("DATABASE_URL={}?ssl-mode=REQUIRED", MARIADB.url(""));
    certificates.waybill("run", &["--set", &plain]).exited(1, &["does not offer TLS"]);
}

#[test]
fn an_idle_pipeline_survives_a_binlog_purge_and_one_that_is_behind_stops() {
    for flavour in FLAVOURS {
        let server = Mysql::start(flavour, "").unwrap();
        let shop = Shop::on_mysql(
            &server,
            &format!("{TABLE}; CREATE TABLE other (id int); INSERT INTO t VALUES (1)"),
        );
        shop.configure("tables: [t]", "");
        let mut running = shop.start();
        shop.sql("INSERT INTO other VALUES (1)");
        running.await_that("the checkpoint to follow", |_| status(&shop)["lag_bytes"] == 0);
        running.kill();
        shop.purge_binlogs();
        shop.sql("INSERT INTO t VALUES (2)");
        shop.catch_up();
        shop.sql("INSERT INTO t VALUES (3)");
        assert!((100..1000).contains(&status(&shop)["lag_bytes"].as_u64().unwrap()));
        shop.purge_binlogs();
        shop.try_catch_up().exited(1, &["has purged binary logs", "waybill reset"]);
        shop.waybill("status", &[]).exited(1, &["has purged binary logs"]);
        assert_eq!(ids(&shop), "1 2");
        shop.waybill("reset", &["--yes"]).succeeded();
        shop.catch_up();
        assert_eq!(ids(&shop), "1 2 1 2 3");
    }
}

#[test]
fn a_replica_can_be_read_and_one_that_lacks_what_was_delivered_is_refused() {
    for flavour in FLAVOURS {
        let pair = Pair::start(flavour);
        let shop = Shop::at(&pair.url(""), &format!("{TABLE}; INSERT INTO t VALUES (1)"));
        let replica = format!("DATABASE_URL={}", pair.servers[1].url(&shop.name));
        let from_replica = || shop.waybill("run", &["--until-caught-up", "--set", &replica]);
        pair.await_replica();
        from_replica().succeeded();
        pair.on(1, "STOP REPLICA");
        shop.sql("INSERT INTO t VALUES (2)");
        shop.catch_up();
        from_replica().exited(1, &["lacks transactions that were delivered"]);
        if flavour == Flavour::Mariadb {
            // The replica's sequence numbers now pass the checkpoint's, with other transactions.
            pair.on(
                1,
                &format!("USE {}; INSERT INTO t VALUES (8); INSERT INTO t VALUES (9)", shop.name),
            );
            from_replica().exited(1, &["cannot be read"]);
        }
        assert_eq!(ids(&shop), "1 2");
    }
}

#[test]
fn verify_snapshot_status_and_reset_work_beside_a_running_pipeline() {
    for server in both() {
        let shop = Shop::on_mysql(
            server,
            &format!(
                "CREATE TABLE t (id int PRIMARY KEY, pad text);
                 INSERT INTO t SELECT n, 'x' FROM {}",
                series(1000)
            ),
        );
        let topic = Writer::new(shop.topic("t"), 1);
        let mut running = shop.spawn(&["--admin", "0"]);
        let admin = running.admin();
        running.await_that("the snapshot", |_| values(&shop, "t").len() == 1000);
        running.await_that("a lag", |_| {
            get(&format!("{admin}/metrics"))
                .body
                .lines()
                .any(|line| line.starts_with("waybill_lag_bytes"))
        });
        plant_and_find(&shop, &topic);
        shop.waybill("snapshot", &["t"]).succeeded();
        running.await_that("the table to be sent again", |_| values(&shop, "t").len() == 2004);
        shop.waybill("verify", &[]).succeeded();
        assert_eq!(
            json!([status(&shop)["running"], status(&shop)["tables_to_snapshot"]]),
            json!([true, 0])
        );
        shop.waybill("reset", &["--yes"]).exited(1, &["is running"]);
        running.stop();
        assert_eq!(shop.catch_up().delivered(), 0);
    }
}

#[test]
fn init_starts_from_a_url_or_a_connector() {
    let shop = Shop::on_mysql(
        &MYSQL,
        "CREATE TABLE `Odd.one` (id int PRIMARY KEY, card text);
         INSERT INTO `Odd.one` VALUES (1, 'x')",
    );
    shop.write(
        "pipeline.yaml",
        shop.run(&["init", "--brokers", &KAFKA.brokers]).succeeded().stdout,
    );
    assert_eq!(shop.catch_up().delivered(), 1);
    let connector = json!({"name": shop.named("own"), "config": {
        "connector.class": "io.debezium.connector.mysql.MySqlConnector",
        "database.hostname": "127.0.0.1",
        "database.port": MYSQL.port,
        "database.user": "root",
        "database.password": "hush",
        "database.ssl.mode": "required",
        "database.server.id": 7,
        "database.include.list": shop.name,
        "topic.prefix": "p",
        "schema.history.internal.kafka.topic": "h",
        "value.converter.schemas.enable": false,
        "column.exclude.list": r".*\.card",
    }});
    shop.write("connector.json", connector.to_string());
    let text = shop.run(&["init", "connector.json"]).succeeded().stdout;
    assert!(!text.contains("hush") && !text.contains("TODO"), "{text}");
    shop.write("pipeline.yaml", text);
    let shown = shop.waybill("run", &["--dry-run", "--until-caught-up"]).succeeded().stdout;
    assert!(
        shown.contains(&format!("p.{}.Odd.one", shop.name))
            && shown.contains(r#"after\":{\"id\":1},"#),
        "{shown}"
    );
}
