//! The HTTP source.

use std::collections::HashSet;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use waybill_testkit::{free_port, install, output};

use crate::harness::{Proxy, Shop, assert_lines, post, until};

fn shop(source: &str, sink: &str) -> Shop {
    Shop::with(&format!(
        "{{name: NAME, source: {{http: {{listen: '127.0.0.1:0', tls: off, {source}}}}}, \
         sink: {{kafka: {{KAFKA, {sink}}}}}}}"
    ))
}

#[test]
fn a_request_becomes_a_record_with_its_headers_but_not_its_token() {
    let shop = shop("token: hush, max_body: 1KiB", "topic: NAME.out");
    let mut running = shop.spawn(&[]);
    let url = running.url();
    let token = ("Authorization", "Bearer hush");
    let headers = [
        token,
        ("Cookie", "session=hush"),
        ("X-Api-Key", "hush"),
        ("X-Auth-Token", "hush"),
        ("x-my-header", "a"),
        ("X-MY-HEADER", "b"),
        ("x-numaflow-keys", "k, l"),
        ("x-numaflow-event-time", "1234"),
        ("x-numaflow-id", "7"),
    ];
    post(&url, &headers, b"\xFF").is(200, r#""id":"7""#);
    post(&url, &[], "x").is(401, "");
    post(&url, &[("Authorization", "Bearer husk")], "x").is(401, "");
    post(&url, &[token], [0; 1025]).is(413, "1024");
    post(&url, &[token, ("x-numaflow-event-time", "soon")], "x").is(400, "x-numaflow-event-time");
    post(&format!("{url}side"), &[token], "x").is(404, "");
    post(&url.replace("/vertices/in", "/health"), &[], "").is(200, "ok");
    assert!(!running.stop().stderr.contains("hush"));
    let [record] = &shop.records()[..] else { panic!() };
    assert_eq!(
        (record.key.as_deref(), record.value.as_deref(), record.timestamp),
        (Some("k:l"), Some("[255]"), 1234)
    );
    assert_eq!(
        record.header_names(),
        ["Content-Length", "Host", "X-My-Header", "X-Numaflow-Id", "X-Numaflow-Keys"]
    );
    assert_eq!(record.header("X-My-Header"), Some("a,b"));
}

#[test]
fn a_source_with_no_token_listens_on_loopback_and_copies_only_listed_credentials() {
    let shop = Shop::with(
        "{name: NAME, source: {http: {listen: 0, tls: off, credential_headers: COOKIE}},
          sink: {kafka: {KAFKA, topic: NAME.out}}}",
    );
    let mut running = shop.spawn(&[]);
    let url = running.url();
    assert!(url.starts_with("http://127.0.0.1:"), "{url}");
    post(&url, &[("Cookie", "a=b"), ("Authorization", "hush")], "x").is(200, "");
    let record = shop.records().remove(0);
    assert_eq!((record.header("Cookie"), record.header("Authorization")), (Some("a=b"), None));
}

#[test]
fn a_configured_certificate_is_served_and_an_empty_token_is_refused() {
    let shop =
        Shop::with("{name: NAME, source: {http: {tls: {cert: c.pem, key: k.pem}}}, sink: log}");
    shop.waybill("check", &[]).exited(2, &["c.pem cannot be read"]);
    shop.make_certificate();
    let mut running = shop.spawn(&["--listen", "127.0.0.1:0"]);
    let curl = ["--noproxy", "*", "-sSf", "--cacert", "c.pem", "-d", "hello", &running.url()];
    output(Command::new(install::program("curl").unwrap()).args(curl).current_dir(&shop.folder))
        .unwrap();
    assert_eq!(running.stop().logged(), [format!("{} hello", shop.name)]);
    for token in ["token: '${UNSET:-}'", "token: ", "auth: {}"] {
        shop.configure_text(&format!("{{name: NAME, source: {{http: {{{token}}}}}, sink: log}}"));
        shop.waybill("check", &[]).exited(2, &["the token is empty"]);
    }
}

#[test]
fn a_response_waits_for_the_commit_which_concurrent_requests_share() {
    static IS_HELD: AtomicBool = AtomicBool::new(false);
    static HAS_HELD: AtomicBool = AtomicBool::new(false);
    let shop = shop("", "topic: NAME.out");
    let proxy = Proxy::start();
    proxy.on_request(|key, _| {
        if key == Proxy::END_TXN && IS_HELD.load(Ordering::SeqCst) {
            HAS_HELD.store(true, Ordering::SeqCst);
            until("the release", || !IS_HELD.load(Ordering::SeqCst));
        }
        true
    });
    let mut running = shop.spawn(&["--brokers", &proxy.brokers]);
    let url = &running.url();
    post(url, &[], "first").is(200, "");
    IS_HELD.store(true, Ordering::SeqCst);
    std::thread::scope(|scope| {
        let send = |key: usize| {
            scope.spawn(move || post(url, &[("Idempotency-Key", &key.to_string())], "more"))
        };
        let pairs = Vec::from_iter((0..20).map(|key| [send(key), send(key)]));
        // One request of each pair is rejected, which shows that the other has arrived.
        until("all to arrive", || {
            HAS_HELD.load(Ordering::SeqCst)
                && pairs.iter().all(|pair| pair.iter().any(|it| it.is_finished()))
        });
        assert!(pairs.iter().all(|pair| pair.iter().any(|it| !it.is_finished())));
        IS_HELD.store(false, Ordering::SeqCst);
        for pair in pairs {
            assert_eq!(
                HashSet::from(pair.map(|it| it.join().unwrap().status)),
                HashSet::from([200, 409])
            );
        }
    });
    running.stop();
    let records = shop.records();
    // Each commit marker takes an offset, so a low offset means that commits were shared.
    assert!(records.len() == 21 && records[20].offset < 30, "{records:?}");
}

#[test]
fn a_request_repeated_under_its_key_is_delivered_once_through_kills() {
    let shop = shop("", "topic: NAME.out");
    let address = format!("127.0.0.1:{}", free_port());
    let url = &format!("http://{address}/vertices/in");
    let accepted = &Mutex::new(Vec::new());
    let is_over = &AtomicBool::new(false);
    let mut running = std::thread::scope(|scope| {
        for (client, header) in
            ["Idempotency-Key", "x-numaflow-id"].repeat(4).into_iter().enumerate()
        {
            scope.spawn(move || {
                for id in (0..)
                    .map(|number| format!("{client}-{number}"))
                    .take_while(|_| !is_over.load(Ordering::SeqCst))
                {
                    until("success", || post(url, &[(header, &id)], &id).status == 200);
                    accepted.lock().unwrap().push(id);
                }
            });
        }
        let run = || {
            let mut running = shop.spawn(&["--listen", &address]);
            let before = accepted.lock().unwrap().len();
            running.await_that("some requests", |_| accepted.lock().unwrap().len() > before + 100);
            running
        };
        for _ in 0..5 {
            run().kill();
        }
        let last = run();
        is_over.store(true, Ordering::SeqCst);
        last
    });
    post(&running.url(), &[("Idempotency-Key", "0-0")], "again").is(200, r#""duplicate":true"#);
    running.stop();
    let mut values = shop.values("out");
    let mut accepted = accepted.lock().unwrap().clone();
    values.sort();
    accepted.sort();
    assert_eq!(values, accepted);
}

#[test]
fn a_body_of_journal_lines_is_one_transaction_or_is_refused_whole() {
    let shop = shop("decode: journal", "kcop: {header.jcfs: ENTTYP}");
    let mut running = shop.spawn(&[]);
    let line = |op, id| {
        format!(r#"{{"op":"{op}","schema":"s","table":"t","key":["id"],"after":{{"id":{id}}}}}"#)
    };
    post(&running.url(), &[], format!("{}\nnonsense", line("insert", 0)))
        .is(400, "nothing was committed");
    post(
        &running.url(),
        &[],
        ["x y", "x_y"]
            .map(|name| line("insert", 0).replace(r#""t""#, &format!("{name:?}")))
            .join("\n"),
    )
    .is(400, "collide");
    post(
        &running.url(),
        &[("X-Trace", "7")],
        format!("\u{FEFF}{}\r\n\r\n{}", line("insert", 1), line("update", 2)),
    )
    .is(200, "");
    running.stop();
    let records = shop.records();
    let shown = |record: &crate::harness::Record| {
        let headers = ["X-Trace", "A_ENTTYP", "waybill.seq", "waybill.count"]
            .map(|name| record.header(name).unwrap_or("-"));
        format!("{} {}", record.json(), headers.join(" "))
    };
    assert_lines(
        &Vec::from_iter(records.iter().map(shown)),
        "{\"id\":1} 7 PT 1 -\n{\"id\":2} 7 UP 2 2",
    );
    assert_eq!(records[0].header("waybill.txn"), records[1].header("waybill.txn"));
}
