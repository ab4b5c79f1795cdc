//! TLS, passwords, grants and server settings.

use std::process::Command;

use waybill_testkit::{Postgres, output};

use crate::harness::{Running, Shop, assert_lines};

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1);";

#[test]
fn postgres_logins_support_tls_scram_channel_binding_and_client_certificates() {
    let server = Postgres::start("").unwrap();
    let shop = Shop::on(&server, TABLE);
    for (file, name) in [("server", "localhost"), ("stranger", "localhost"), ("client", "by_cert")]
    {
        let request = format!(
            "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN={name} \
             -keyout {file}.key -out {file}.crt"
        );
        output(Command::new("openssl").args(request.split(' ')).current_dir(&shop.folder)).unwrap();
    }
    for file in ["server.crt", "server.key", "client.crt"] {
        server.write_file(file, std::fs::read(shop.folder.path().join(file)).unwrap()).unwrap();
    }
    let rules = "host all postgres 127.0.0.1/32 trust\nhostssl all app 127.0.0.1/32 scram-sha-256\n\
                 hostnossl all old 127.0.0.1/32 md5\nhostssl all by_cert 127.0.0.1/32 cert\n";
    server.write_file("pg_hba.conf", rules).unwrap();
    shop.sql(
        "CREATE ROLE app LOGIN SUPERUSER PASSWORD 'hun/ter@2'; CREATE ROLE by_cert LOGIN SUPERUSER;
         SET password_encryption = md5; CREATE ROLE old LOGIN SUPERUSER PASSWORD 'hunter3';
         ALTER SYSTEM SET ssl = on; ALTER SYSTEM SET ssl_ca_file = 'client.crt'",
    );
    let run = |login: &str, query: &str| {
        let url = format!("DATABASE_URL=postgres://{login}:{}/{}?{query}", server.port, shop.name);
        let ended = shop.waybill("run", &["--until-caught-up", "--set", &url]);
        assert!(!ended.stderr.contains("hun") && ended.stdout.is_empty(), "{}", ended.stderr);
        ended
    };
    let app = "app:hun%2Fter%402@localhost";
    run(app, "sslmode=require").exited(1, &["does not offer TLS"]);
    run("old:hunter3@localhost", "sslrootcert=server.crt").exited(1, &["does not offer TLS"]);
    server.control(&["restart"]).unwrap();

    run(app, "sslmode=verify-full&sslrootcert=server.crt&channel_binding=require").succeeded();
    shop.sql("INSERT INTO t SELECT generate_series(2, 20000)");
    run("app:hun%2Fter%402@127.0.0.1", "sslmode=verify-ca&sslrootcert=server.crt").succeeded();
    assert_eq!(shop.records().len(), 20_000);
    run("old:hunter3@localhost", "").succeeded();
    run("by_cert@localhost", "sslcert=client.crt&sslkey=client.key").succeeded();

    run("app:hunter9@localhost", "").exited(1, &["password authentication failed"]);
    run("app@localhost", "").exited(1, &["needs a password"]);
    run(app, "sslmode=disable").exited(1, &["pg_hba.conf"]);
    run(app, "sslmode=verify-ca&sslrootcert=stranger.crt")
        .exited(1, &["certificate is not trusted"]);
    run("app:hun%2Fter%402@127.0.0.1", "sslmode=verify-full&sslrootcert=server.crt")
        .exited(1, &["mismatch"]);
    run("old:hunter3@localhost", "channel_binding=require").exited(1, &["channel binding"]);
}

#[test]
fn verification_that_would_trust_anyone_is_refused() {
    let shop = Shop::new("");
    for (url, said) in [
        ("postgres://u@127.0.0.1?sslmode=verify-ca", "names no authority"),
        ("postgres://u@127.0.0.1?sslmode=verify-full", "names no authority"),
        ("postgres://u@127.0.0.1?sslrootcert=system&sslmode=require", "sslmode=verify-full"),
        ("postgres://u@127.0.0.1?sslrootcert=system&sslmode=verify-ca", "sslmode=verify-full"),
        ("mysql://u@127.0.0.1?ssl-mode=VERIFY_CA", "names no authority"),
    ] {
        let (kind, _) = url.split_once(':').unwrap();
        shop.configure_text(&format!(
            "{{name: a, source: {{{kind}: {{url: '{url}'}}}}, sink: log}}"
        ));
        let mut check = shop.command(&["check", "pipeline.yaml"]);
        Running::spawn(check.env("HOME", shop.folder.path())).wait().exited(2, &[said]);
    }
}

#[test]
fn the_printed_statements_fix_every_setting_and_grant() {
    let server = Postgres::start("wal_level = replica\nmax_replication_slots = 0").unwrap();
    let shop = Shop::on(
        &server,
        "CREATE ROLE \"an app\" LOGIN; CREATE SCHEMA s; CREATE TABLE s.t (id int PRIMARY KEY);
         INSERT INTO s.t VALUES (1); CREATE ROLE shop; CREATE TABLE s.u (id int PRIMARY KEY);
         ALTER TABLE s.u OWNER TO shop;
         ALTER TABLE s.t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
    );
    let url = format!(
        "DATABASE_URL=postgres:///{}?user=an%20app&port={}&host={}",
        shop.name,
        server.port,
        server.daemon.folder().display()
    );
    let checked = shop.waybill("check", &["--connect", "--set", &url]).exited(1, &[]);
    let mut settings = checked.statements();
    assert_eq!(shop.waybill("run", &["--set", &url]).exited(1, &[]).statements(), settings);
    settings.retain(|statement| statement.starts_with("ALTER SYSTEM"));
    assert_lines(
        &settings,
        "ALTER SYSTEM SET wal_level = logical;
         ALTER SYSTEM SET max_replication_slots = 4;",
    );
    assert!(checked.stdout.contains(r#"ALTER ROLE "an app" BYPASSRLS;"#), "{}", checked.stdout);

    shop.sql(&(settings.join("\n") + &checked.stdout));
    server.control(&["restart"]).unwrap();
    shop.waybill("check", &["--connect", "--set", &url]).succeeded();
    shop.waybill("run", &["--until-caught-up", "--set", &url]).succeeded();
    assert_lines(&shop.lines(), r#"NAME.s.t {"id":1} {"id":1}"#);
}

#[test]
fn an_unreachable_database_and_broker_are_both_named() {
    let shop = Shop::new(TABLE);
    let nobody = format!("127.0.0.1:{}", waybill_testkit::free_port());
    let url = format!("DATABASE_URL=postgres://app:hunter2@{nobody}/shop");
    let ended = shop.waybill("check", &["--connect", "--brokers", &nobody, "--set", &url]);
    let ended = ended.exited(
        1,
        &[&format!("cannot use PostgreSQL at {nobody}"), &format!("cannot use Kafka at {nobody}")],
    );
    assert!(!ended.stderr.contains("hunter2"));
    shop.waybill("run", &["--brokers", &nobody])
        .exited(1, &["cannot use Kafka at", "Connection refused"]);
    assert_eq!(shop.sql("SELECT count(*) FROM pg_publication"), "0");
}
