//! A page in Chromium, driven by its DevTools protocol over a pipe.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;
use waybill_testkit::{install, wait_for};

pub struct Browser {
    child: Child,
    answers: BufReader<ChildStdout>,
    session: Value,
    last_id: u64,
    _profile: TempDir,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let profile = TempDir::new().unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#, "browser"]);
        command.arg(install::chromium().unwrap());
        command.args(["--headless", "--disable-gpu", "--disable-background-networking"]);
        command.args([
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ]);
        // Chromium cannot create its sandbox as root or in most containers. It loads only our page.
        command.args(["--no-sandbox", "--remote-debugging-pipe"]);
        command.arg(format!("--user-data-dir={}", profile.path().display()));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        let mut browser =
            Self { child, answers, session: Value::Null, last_id: 0, _profile: profile };
        let target = browser.call("Target.createTarget", json!({"url": url}))["targetId"].take();
        let attach = json!({"targetId": target, "flatten": true});
        browser.session = browser.call("Target.attachToTarget", attach)["sessionId"].take();
        browser
    }

    pub fn set_width(&mut self, pixels: u32) {
        let screen =
            json!({"width": pixels, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", screen);
    }

    /// The value of a JavaScript expression, or null if it throws.
    pub fn evaluate(&mut self, expression: &str) -> Value {
        let request = json!({"expression": expression, "returnByValue": true});
        let mut answer = self.call("Runtime.evaluate", request);
        if answer["exceptionDetails"].is_null() {
            answer["result"]["value"].take()
        } else {
            Value::Null
        }
    }

    /// Waits until the page shows every one of `texts`, and returns all that it shows.
    pub fn await_texts(&mut self, texts: &[&str]) -> String {
        let mut shown = String::new();
        let found = wait_for("the page", || {
            shown = self.evaluate("document.body.innerText").as_str().unwrap_or_default().into();
            Ok(texts.iter().all(|text| shown.contains(text)).then_some(()))
        });
        assert!(found.is_ok(), "{texts:?} are not all in:\n{shown}");
        shown
    }

    fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.last_id += 1;
        let mut request = json!({"id": self.last_id, "method": method, "params": parameters});
        if !self.session.is_null() {
            request["sessionId"] = self.session.clone();
        }
        self.child.stdin.as_ref().unwrap().write_all(format!("{request}\0").as_bytes()).unwrap();
        loop {
            let mut message = Vec::new();
            self.answers.read_until(0, &mut message).unwrap();
            assert_eq!(message.pop(), Some(0), "Chromium has ended");
            let mut answer: Value = serde_json::from_slice(&message).unwrap();
            if answer["id"] == self.last_id {
                return answer["result"].take();
            }
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // `wait` closes the pipe, which ends Chromium and its helpers.
        _ = self.child.wait();
    }
}
