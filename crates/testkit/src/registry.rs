//! Apicurio's schema registry, through its Confluent-compatible API.

use std::net::TcpStream;

use anyhow::Result;

use crate::{Daemon, free_port, install};

pub struct Registry {
    pub url: String,
    pub daemon: Daemon,
}

impl Registry {
    /// Starts a registry. `options` are for the JVM.
    pub fn start(options: &str) -> Result<Self> {
        let port = free_port();
        let options = format!(
            "-Xmx256m -XX:TieredStopAtLevel=1 -XX:-UsePerfData -Dquarkus.http.host=127.0.0.1 \
             -Dquarkus.http.port={port} -Dregistry.enable.sentry=false {options} \
             -DCoreEnvironmentBean.processImplementationClassName=\
             com.arjuna.ats.internal.arjuna.utils.UuidProcessId -jar"
        );
        let line = [install::java()?]
            .into_iter()
            .chain(options.split_whitespace().map(Into::into))
            .chain([install::apicurio()?]);
        let daemon = Daemon::start(Daemon::new_folder("registry")?, "KILL", None, line)?;
        daemon.wait_until("the registry to start", || {
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        })?;
        Ok(Self { url: format!("http://127.0.0.1:{port}/apis/ccompat/v6"), daemon })
    }
}
