//! PgBouncer, in front of a PostgreSQL server.

use std::net::TcpStream;

use anyhow::Result;

use crate::{Daemon, Postgres, free_port, install};

pub struct Pooler {
    pub port: u16,
    _daemon: Daemon,
}

impl Pooler {
    /// `settings` are lines for the section `[pgbouncer]`.
    pub fn start(server: &Postgres, settings: &str) -> Result<Self> {
        let (program, libraries) = install::pgbouncer()?;
        let folder = Postgres::new_folder("pgbouncer")?;
        let port = free_port();
        let text = format!(
            "[databases]\n* = host=127.0.0.1 port={} user=postgres\n[pgbouncer]\n\
             listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n\
             {settings}\n",
            server.port
        );
        std::fs::write(folder.path().join("pgbouncer.ini"), text)?;
        let libraries = format!("LD_LIBRARY_PATH={}", libraries.display());
        let line = ["env", &libraries, &program.to_string_lossy(), "pgbouncer.ini"];
        let daemon = Daemon::start(folder, "KILL", Postgres::user(), line)?;
        daemon.wait_until("PgBouncer", || TcpStream::connect(("127.0.0.1", port)).is_ok())?;
        Ok(Self { port, _daemon: daemon })
    }
}
