//! A Prometheus server that scrapes one target.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::{Daemon, free_port, install, output};

pub struct Prometheus {
    daemon: Daemon,
    address: String,
}

impl Prometheus {
    /// Scrapes `target`, which is `host:port`, as the job `waybill`, and evaluates `rules`.
    pub fn start(target: &str, rules: &Path) -> Result<Self> {
        let folder = Daemon::new_folder("prometheus")?;
        let configuration = format!(
            "global: {{scrape_interval: 500ms, evaluation_interval: 500ms}}\nrule_files: [{rules:?}]\n\
             scrape_configs: [{{job_name: waybill, static_configs: [{{targets: [{target:?}]}}]}}]\n"
        );
        std::fs::write(folder.path().join("prometheus.yml"), configuration)?;
        let address = format!("127.0.0.1:{}", free_port());
        let line = [
            &*install::prometheus("prometheus")?.to_string_lossy(),
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            &format!("--web.listen-address={address}"),
        ]
        .map(String::from);
        let server = Self { daemon: Daemon::start(folder, "KILL", None, line)?, address };
        server.daemon.wait_until("Prometheus", || server.get("query", "query=1").is_ok())?;
        Ok(server)
    }

    /// The answer of its HTTP API to `path`, with one parameter.
    pub fn get(&self, path: &str, parameter: &str) -> Result<String> {
        let mut curl = Command::new(install::program("curl")?);
        curl.args([
            "-sS",
            "--fail-with-body",
            "--noproxy",
            "*",
            "-G",
            "--data-urlencode",
            parameter,
        ]);
        output(curl.arg(format!("http://{}/api/v1/{path}", self.address)))
    }
}
