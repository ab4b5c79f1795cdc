//! User functions, on Numaflow's own SDKs.

use std::path::Path;
use std::process::Command;

use waybill_testkit::{install, output};

use crate::harness::{Running, Shop, Writer, assert_lines, root, until};

/// Writes the pipeline file, and a file of `lines`, which are separated by `|`. In `pipeline`, `RUN
/// kind` stands for the command of the test function of that kind, and `LINES` for a source that
/// reads the lines.
pub fn shop(pipeline: &str, lines: &str) -> Shop {
    let run = format!("{} function.py", install::python().unwrap().join("python").display());
    let shop = Shop::with(&pipeline.replace("RUN", &run).replace("LINES", "{file: {path: lines}}"));
    shop.write("function.py", include_str!("../function.py"));
    shop.write("lines", lines.replace('|', "\n").replace("NAME", &shop.name) + "\n");
    shop
}

fn pids(shop: &Shop) -> Vec<String> {
    std::fs::read_to_string(shop.folder.path().join("pids"))
        .unwrap_or_default()
        .lines()
        .map(String::from)
        .collect()
}

fn run_numaflow_example(command: &str) {
    let shop = Shop::new("");
    _ = shop.copy_example("numaflow");
    shop.waybill("check", &[]).exited(2, &["pass --function map-headers='COMMAND'"]);
    let mut running =
        shop.spawn(&["--listen", "127.0.0.1:0", "--function", &format!("map-headers={command}")]);
    let curl =
        ["--noproxy", "*", "-sSfk", "-H", "X-My-Header: test-value", "-d", "hello", &running.url()];
    output(Command::new(install::program("curl").unwrap()).args(curl)).unwrap();
    let ended = running.stop();
    assert_eq!(ended.logged(), ["out hello, with test-value"]);
    assert!(ended.stdout.contains("X-My-Header: test-value, "), "{}", ended.stdout);
}

#[test]
fn the_numaflow_example_runs_with_the_python_sdk() {
    run_numaflow_example(&format!(
        "{} headers.py",
        install::python().unwrap().join("python").display()
    ));
}

#[test]
fn the_numaflow_example_runs_with_the_rust_sdk() {
    run_numaflow_example(
        Path::new(env!("CARGO_BIN_EXE_waybill"))
            .with_file_name("examples/headers")
            .to_str()
            .unwrap(),
    );
}

#[test]
fn the_numaflow_example_runs_with_the_go_sdk() {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("headers-go");
    let mut build = Command::new(install::go().unwrap());
    output(
        build
            .args(["build", "-buildvcs=false", "-o"])
            .arg(&program)
            .current_dir(root().join("examples/numaflow")),
    )
    .unwrap();
    run_numaflow_example(program.to_str().unwrap());
}

#[test]
fn all_kinds_of_map_run_side_by_side_and_keep_the_order() {
    let steps = "[{function: RUN unary}, {function: RUN unary}, {function: RUN batch}, \
        {function: RUN stream}]";
    let shop = shop(
        &format!("{{name: NAME, source: LINES, steps: {steps}, sink: log}}"),
        "slow|twice|drop|last",
    );
    let mut isolations = vec!["", "python"];
    if waybill_testkit::is_root() {
        isolations.push("turns");
    }
    for isolation in isolations {
        let mut command = shop.command(&["run", "pipeline.yaml"]);
        let ended =
            Running::spawn(command.env("WAYBILL_FUNCTION_ISOLATION", isolation)).wait().succeeded();
        assert_eq!(
            ended.logged().concat().replace(&shop.name, ""),
            " slow batch one batch two batch last batch"
        );
        assert!(ended.stdout.contains("one Keys - a,b "));
    }
}

#[test]
fn a_function_that_crashes_or_hangs_is_restarted_with_nothing_lost_or_repeated() {
    // In one batch, a crash ends the wait for the hung call too.
    for (batch_size, said) in [(1, "gave no answer for 2s"), (7, "starting it again")] {
        let shop = shop(
            &"{name: NAME, source: LINES, steps: {function: {command: RUN unary, timeout: 2s, \
                 batch_size: SIZE}}, sink: {kafka: {KAFKA, topic: NAME.out}}, \
                 on_bad_record: dead-letter}"
                .replace("SIZE", &batch_size.to_string()),
            "a|crash|b|hang|c|poison|d",
        );
        shop.catch_up().said(&[said, "line 6 of", "failed on it 5 times"]);
        assert_eq!(shop.values("out").join(" "), "a crash b hang c d");
        assert_eq!(shop.values("dead-letter").len(), 1);
    }
}

#[test]
fn a_function_that_is_down_makes_no_dead_letters() {
    let shop = shop(
        "{name: NAME, source: {file: {path: lines, follow: true}}, steps: {function: RUN unary},
          sink: {kafka: {KAFKA, topic: NAME.out}}, on_bad_record: dead-letter}",
        "a",
    );
    let mut running = shop.spawn(&[]);
    running.await_that("the first line", |_| shop.values("out") == ["a"]);
    let down = shop.write("down", "");
    shop.append("lines", "b\n");
    running.await_log("fails on other messages too");
    std::fs::remove_file(down).unwrap();
    running.await_that("the second line", |_| shop.values("out") == ["a", "b"]);
    assert_eq!(shop.values("dead-letter"), [""; 0]);
}

#[test]
fn a_function_that_cannot_start_stops_the_run() {
    shop("{name: NAME, source: LINES, steps: {function: [no-such-program]}, sink: log}", "a")
        .try_catch_up()
        .exited(1, &["function `step-1`", "no-such-program", "exit status: 127"]);
}

#[test]
fn no_function_process_outlives_waybill() {
    let shop = shop(
        "{name: NAME, source: generator, \
         steps: {function: 'sleep 999 & echo $! >> pids; RUN unary'}, sink: blackhole}",
        "",
    );
    for end in [Running::stop, Running::kill] {
        let mut running = shop.spawn(&[]);
        running.await_log("is ready");
        end(running);
        let is_gone = |pid: &String| {
            !std::fs::read_to_string(format!("/proc/{pid}/stat"))
                .is_ok_and(|stat| !stat.contains(") Z "))
        };
        until("the children to end", || pids(&shop).iter().all(is_gone));
    }
    assert_eq!(pids(&shop).len(), 4);
}

#[test]
fn a_function_can_be_an_already_running_sidecar() {
    let shop =
        shop("{name: NAME, source: LINES, steps: {function: {image: 'r/f:1'}}, sink: log}", "a");
    let sockets = shop.folder.path().display().to_string();
    let start = format!(
        "import pynumaflow.mapper as m; \
         m.MapServer(lambda keys, datum: m.Messages(m.Message(b'seen')), \
         sock_path='{sockets}/map.sock', server_info_file='{sockets}/mapper-server-info').start()"
    );
    let _sidecar = Running::spawn(
        Command::new(install::python().unwrap().join("python")).args(["-c", &start]),
    );
    let ended = shop.waybill("run", &["--function", &format!("r/f=sidecar:{sockets}")]).succeeded();
    assert_eq!(ended.logged(), [format!("{} seen", shop.name)]);
}

#[test]
fn a_function_reads_the_origin_and_chooses_topic_partition_and_added_headers() {
    let shop = shop(
        "{name: NAME, source: {kafka: {KAFKA, topics: NAME.in, start: beginning}}, \
         steps: {function: RUN unary}, sink: {kafka: {KAFKA, topic: NAME.out, partitions: 3}}}",
        "",
    );
    let input = Writer::new(shop.named("in"), 1);
    input.record(
        0,
        5,
        [Some(b"\xFF"), Some(format!("route {}.routed 2", shop.name).as_bytes())],
        &[("own", Some(b"\xFE"))],
    );
    input.record(0, 6, [Some(b"k"), Some(b"origin")], &[]);
    input.record(0, 7, [Some(b"k"), None], &[]);
    shop.catch_up().said(&["is ignored"]);
    assert_lines(
        &shop.lines()[3..],
        "NAME.out k NAME.in 0 1 6\nNAME.out k null\n\
         NAME.routed [255] route NAME.routed 2 own=[254] added=yes",
    );
    assert_eq!(shop.records()[5].partition, 2);
}

#[test]
fn no_function_can_write_a_checkpoint() {
    let shop = shop(
        "{name: NAME, source: LINES, steps: {function: RUN unary}, sink: {kafka: {KAFKA}}}",
        "route waybill.NAME.checkpoint 0",
    );
    shop.try_catch_up().exited(1, &["for checkpoints alone"]);
}

#[test]
fn row_changes_keep_their_transaction_key_and_topic_through_a_function() {
    let shop = shop(
        "{name: NAME, source: {postgres: {url: '${DATABASE_URL}'}}, steps: {function: RUN unary}, \
         sink: {kafka: {KAFKA, tables: {public.t: {exclude: card, headers: note}}}}}",
        "",
    );
    shop.sql("CREATE TABLE t (id int PRIMARY KEY, note text, card text)");
    shop.catch_up();
    shop.sql(
        "INSERT INTO t VALUES (1, 'crash', 'x'), (2, 'b', 'x'), (3, 'drop', 'x');
         DELETE FROM t WHERE id = 1",
    );
    shop.catch_up();
    let numbers = shop
        .records()
        .into_iter()
        .map(|record| (record.number("waybill.seq"), record.number("waybill.count")));
    assert_eq!(Vec::from_iter(numbers), [(Some(1), None), (Some(2), Some(2)), (Some(1), Some(1))]);
    assert_lines(
        &shop.lines(),
        r#"t {"id":1} {"id":1,"note":"crash"} note=crash
           t {"id":2} {"id":2,"note":"b"} note=b
           t {"id":1} null"#,
    );
}

#[test]
fn a_mono_vertex_runs_a_source_a_transformer_a_sink_and_its_fallback() {
    let text = "
        kind: MonoVertex
        metadata: {name: NAME}
        spec:
          source:
            udsource: {container: {command: RUN source a flaky aside fail b}}
            transformer: {container: {command: RUN transformer}}
          sink:
            udsink: {container: {command: RUN sink}}
            fallback: {udsink: {container: {command: RUN sink}}}
            retryStrategy: {backoff: {steps: 2, interval: 1ms}, onFailure: fallback}";
    let shop = shop(text, "");
    let mut running = shop.spawn(&[]);
    let acknowledged =
        || std::fs::read_to_string(shop.folder.path().join("acked")).unwrap_or_default();
    running.await_that("all to be acknowledged", |_| acknowledged() == "0\n1\n2\n3\n4\n");
    let printed =
        Vec::from_iter(running.stop().stdout.lines().map(|line| line.replace(" 1234 source", ";")));
    assert_eq!(printed.concat(), "udsink a;udsink b;udsink flaky;fb-udsink aside;fb-udsink fail;");
}

#[test]
fn a_container_gets_its_environment_and_arguments_as_text() {
    let text = "
        kind: MonoVertex
        metadata: {name: NAME}
        spec:
          source: LINES
          udf:
            container:
              image: f
              args: ['$(B); exit']
              envFrom: [{secretRef: {name: s}, prefix: ALL_}]
              env: [{name: A, valueFrom: {secretKeyRef: {name: s, key: k}}}, \
                    {name: B, value: '<$(A)>'}]
          sink: {log: {}}";
    let shop = shop(text, "");
    shop.write("lines", "env ALL_k B NUMAFLOW_MONO_VERTEX_NAME\n");
    std::fs::create_dir(shop.folder.path().join("s")).unwrap();
    shop.write("s/k", "hush\n");
    let function =
        format!("udf={} function.py unary", install::python().unwrap().join("python").display());
    shop.waybill("run", &["--function", &function]).exited(2, &["--secrets DIR"]);
    let ended = shop.waybill("run", &["--function", &function, "--secrets", "."]).succeeded();
    assert_eq!(ended.logged(), [format!("sink hush <hush> {} <hush>; exit", shop.name)]);
}
