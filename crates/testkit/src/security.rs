//! A broker's secured listeners, with the authorizer on. A client of the plain listener is the
//! super user.
//!
//! The user `app` has the password `hush` for SCRAM-SHA-512, and `hush;=//` for PLAIN. OAUTHBEARER
//! takes unsigned tokens. `own.p12` is the broker's key store, and holds the only client
//! certificate that the broker trusts.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use crate::{Daemon, free_port, install, output};

pub struct Security {
    /// The address of the `SASL_SSL` listener.
    pub sasl_brokers: String,
    /// The address of the mutual TLS listener.
    pub tls_brokers: String,
    folder: TempDir,
}

impl Security {
    pub const PLAIN_PASSWORD: &str = "hush;=//";
    pub const STORE_PASSWORD: &str = "storehush";
    pub(crate) const FORMAT_OPTIONS: [&str; 2] =
        ["--add-scram", r#"SCRAM-SHA-512=[name=app,password="hush"]"#];

    pub(crate) fn prepare() -> Result<Self> {
        let [sasl_brokers, tls_brokers] = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
        let security = Self { sasl_brokers, tls_brokers, folder: Daemon::new_folder("stores")? };
        security.keytool(
            "-genkeypair -keystore own.p12 -alias own -keyalg EC -dname CN=shop,O=waybill -ext \
             san=ip:127.0.0.1",
        )?;
        security.keytool("-exportcert -keystore own.p12 -alias own -rfc -file own.pem")?;
        Ok(security)
    }

    /// The folder of the key stores.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Runs Java's `keytool` in the stores' folder, with their password.
    pub fn keytool(&self, arguments: &str) -> Result<()> {
        let mut keytool = Command::new(install::java()?.canonicalize()?.with_file_name("keytool"));
        keytool.args(arguments.split(' ')).args([
            "-noprompt",
            "-storepass",
            Self::STORE_PASSWORD,
            "-J-XX:TieredStopAtLevel=1",
        ]);
        output(keytool.current_dir(self.folder())).map(drop)
    }

    /// Lines for `server.properties`.
    pub(crate) fn settings(&self) -> String {
        let Self { sasl_brokers, tls_brokers, .. } = self;
        let folder = self.folder().display();
        let password = Self::PLAIN_PASSWORD;
        let store_password = Self::STORE_PASSWORD;
        let modules = "org.apache.kafka.common.security";
        format!(
            "listeners=LISTENERS,SASL_SSL://{sasl_brokers},SSL://{tls_brokers}
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL
ssl.keystore.location={folder}/own.p12
ssl.keystore.password={store_password}
ssl.truststore.location={folder}/own.pem
ssl.truststore.type=PEM
listener.name.ssl.ssl.client.auth=required
sasl.enabled.mechanisms=SCRAM-SHA-512,PLAIN,OAUTHBEARER
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config={modules}.scram.ScramLoginModule required;
listener.name.sasl_ssl.plain.sasl.jaas.config=\
    {modules}.plain.PlainLoginModule required user_app=\"{password}\";
listener.name.sasl_ssl.oauthbearer.sasl.jaas.config=\
    {modules}.oauthbearer.OAuthBearerLoginModule required \
    unsecuredLoginStringClaim_sub=\"broker\";
listener.name.sasl_ssl.oauthbearer.connections.max.reauth.ms=60000
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS"
        )
    }
}
