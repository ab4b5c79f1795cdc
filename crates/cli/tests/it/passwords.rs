//! Where a database's password comes from.

use std::os::unix::fs::PermissionsExt;

use waybill_testkit::{Flavour, Mysql, Postgres, install};

use crate::harness::{MYSQL, Running, Shop, until};

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1);";
const ODD: &str = "p@ss#w/rd: hush";

/// A server that asks the user `app` for its password, which is [`ODD`].
fn guarded() -> (Postgres, Shop, String) {
    let server = Postgres::start("").unwrap();
    let rules = "host all postgres 127.0.0.1/32 trust\nhost all app 127.0.0.1/32 scram-sha-256\n";
    server.write_file("pg_hba.conf", rules).unwrap();
    server.control(&["restart"]).unwrap();
    let shop =
        Shop::on(&server, &format!("{TABLE} CREATE ROLE app LOGIN SUPERUSER PASSWORD '{ODD}'"));
    let url = format!("DATABASE_URL={}", shop.url.replace("postgres@", "app@"));
    (server, shop, url)
}

#[test]
fn a_password_comes_from_a_key_a_file_a_command_or_pgpass() {
    let (server, shop, url) = guarded();
    let check = |source: &str, code, said: &[&str]| {
        shop.configure(source, "");
        let mut command = shop.command(&["check", "pipeline.yaml", "--connect", "--set", &url]);
        command.env("PW", ODD).env("HOME", shop.folder.path());
        let ended = Running::spawn(&mut command).wait().exited(code, said);
        assert!(!ended.stderr.contains("hush"), "{}", ended.stderr);
    };
    shop.write("secret", format!("\u{FEFF}{ODD}\r\n"));
    shop.write("db.properties", format!("user=app\r\npassword = {ODD}\r\n"));
    for source in [
        "password: ${PW}",
        "password: '${file:db.properties:password}'",
        "password: {file: secret}",
        "password: {file: db.properties, key: password}",
        "password: {command: [printenv, PW]}",
    ] {
        check(source, 0, &[]);
    }
    check("password: hush", 1, &["password authentication failed"]);
    check("password: {file: missing}", 1, &["password cannot be read", "missing"]);
    check("password: {file: db.properties, key: pw}", 1, &["`pw`"]);
    check(
        "password: {command: [sh, -c, 'echo hush; echo hush >&2; exit 3']}",
        1,
        &["`sh` has failed"],
    );
    check("", 1, &["needs a password"]);

    let lines = format!(
        "# comment\r\n*:*:*:other:wrong\r\n127.0.0.1:{}:*:app:{}\r\n*:*:*:*:wrong\r\n",
        server.port,
        ODD.replace(':', r"\:")
    );
    let pgpass = shop.write(".pgpass", lines);
    check("", 1, &[".pgpass"]);
    std::fs::set_permissions(pgpass, PermissionsExt::from_mode(0o600)).unwrap();
    check("", 0, &[]);
}

#[test]
fn a_running_pipeline_follows_a_rotated_password() {
    let (_server, shop, url) = guarded();
    let mut rows = 1;
    for source in ["password: {file: secret}", "password: {command: [cat, secret]}"] {
        shop.sql("ALTER ROLE app PASSWORD 'hush-1'");
        shop.write("secret", "hush-1\n");
        shop.configure(source, "");
        let mut running = shop.spawn(&["--set", &url]);
        running.await_log("streaming from");
        rows += 1;
        shop.sql(&format!(
            "ALTER ROLE app PASSWORD 'hush-2';
             SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'app';
             INSERT INTO t VALUES ({rows})"
        ));
        running.await_log("password authentication failed");
        shop.write("secret", "hush-2\n");
        running.await_that("the row", |_| shop.values("public.t").len() == rows);
        assert!(!running.stop().stderr.contains("hush"));
    }
}

#[test]
fn mysql_follows_a_rotated_password() {
    let shop = Shop::on_mysql(
        &MYSQL,
        &format!("{TABLE} CREATE USER $NAME IDENTIFIED BY '{ODD}'; GRANT ALL ON *.* TO $NAME"),
    );
    shop.write("secret", ODD);
    shop.configure("password: {command: [cat, secret]}", "");
    let url = format!("DATABASE_URL={}", shop.url.replace("root@", &format!("{}@", shop.name)));
    let mut running = shop.spawn(&["--set", &url]);
    running.await_log("streaming from");
    shop.sql("ALTER USER $NAME IDENTIFIED BY 'hush-2'");
    until("a refused login", || {
        for id in
            shop.sql("SELECT id FROM information_schema.processlist WHERE user = '$NAME'").lines()
        {
            _ = shop.database.run(&shop.url, &format!("KILL {id}"));
        }
        running.log().contains("Access denied")
    });
    shop.write("secret", "hush-2");
    shop.sql("INSERT INTO t VALUES (2)");
    running.await_that("the row", |_| shop.replay("t").len() == 2);
    assert!(!running.stop().stderr.contains("hush"));
}

#[test]
fn mariadb_takes_an_ed25519_login() {
    let plugins = install::mariadb_plugins().unwrap();
    let options = format!("--plugin-dir={} --plugin-load-add=auth_ed25519", plugins.display());
    let server = Mysql::start(Flavour::Mariadb, &options).unwrap();
    let shop = Shop::on_mysql(
        &server,
        &format!(
            "{TABLE} CREATE USER app@localhost IDENTIFIED VIA ed25519 USING PASSWORD('{ODD}');
             GRANT ALL ON *.* TO app@localhost"
        ),
    );
    shop.configure("password: ${PW}", "");
    let url = format!("DATABASE_URL={}", shop.url.replace("root@", "app@"));
    let run = |password| {
        shop.waybill(
            "run",
            &["--until-caught-up", "--set", &url, "--set", &format!("PW={password}")],
        )
    };
    run("wrong").exited(1, &["Access denied"]);
    assert_eq!(run(ODD).succeeded().delivered(), 1);
}
