//! A broker with TLS, SASL and the authorizer on, and Java's client files.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use waybill_sender::{Config, Message, Senders};
use waybill_testkit::{Kafka, Security, output};

use crate::harness::{KAFKA, Shop, Writer, root};

const SCRAM: &str = "sasl.mechanism=SCRAM-SHA-512
sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \\
    username=\"app\"\\
    password=\"hush\";";
const TRUST: &str = "ssl.truststore.location=STORES/trust.jks\nssl.truststore.password=storehush\n\
    ssl.truststore.type=JKS";

static SECURITY: LazyLock<&Security> = LazyLock::new(|| {
    let security = KAFKA.security.as_ref().expect("this test needs the tests' own broker");
    for arguments in [
        "-importcert -file own.pem -keystore trust.jks -storetype JKS",
        "-importcert -file own.pem -keystore trust.p12 -storetype PKCS12",
        "-importkeystore -srckeystore own.p12 -srcstorepass storehush -srcalias own \
         -destkeystore own.jks -deststoretype JKS -destkeypass keyhush",
        "-genkeypair -keystore other.p12 -keyalg EC -dname CN=other",
    ] {
        security.keytool(arguments).unwrap();
    }
    security
});

fn write_client(shop: &Shop, properties: &str) -> std::path::PathBuf {
    let (protocol, brokers) = if properties.contains("sasl.") {
        ("SASL_SSL", &SECURITY.sasl_brokers)
    } else {
        ("SSL", &SECURITY.tls_brokers)
    };
    let text = format!(
        "bootstrap.servers={brokers}\nsecurity.protocol={protocol}\nssl.protocol=TLSv1.2\nacks=1\n\
         {properties}"
    );
    shop.write(
        "client.properties",
        text.replace("STORES", &SECURITY.folder().to_string_lossy()).replace('\n', "\r\n"),
    )
}

fn shop(source: &str, properties: &str) -> Shop {
    let shop = Shop::with(&format!(
        "{{name: NAME, source: {source}, sink: {{kafka: {{client: client.properties, \
         topic: NAME.out}}}}}}"
    ));
    write_client(&shop, properties);
    shop
}

/// Runs a `kafka-acls.sh` command as the super user.
fn grant(command: &str) {
    let words = Vec::from_iter(
        command
            .split_whitespace()
            .skip_while(|word| *word != "--add")
            .map(|word| word.trim_matches('\'')),
    );
    let tool =
        Kafka::java(&["-XX:TieredStopAtLevel=1"], "org.apache.kafka.tools.AclCommand").unwrap();
    output(
        Command::new(&tool[0])
            .args(&tool[1..])
            .args(["--bootstrap-server", &KAFKA.brokers])
            .args(words),
    )
    .unwrap();
}

/// The `kafka-acls.sh` commands in waybill's output, except those with a wildcard.
fn commands(said: &str) -> Vec<&str> {
    said.lines()
        .filter_map(|line| Some(&line[line.find("kafka-acls.sh --bootstrap-server")?..]))
        .filter(|line| !line.contains('*'))
        .collect()
}

#[test]
fn each_missing_acl_is_named_and_the_printed_command_grants_it() {
    let shop = shop(
        "{kafka: {client: client.properties, topics: NAME.in, start: beginning}}",
        &format!("{SCRAM}\n{TRUST}"),
    );
    Writer::new(shop.named("in"), 1).values(0, ["a"]);
    let said = shop.waybill("check", &["--connect"]).exited(1, &["User:app"]).stderr;
    let (id, others): (Vec<_>, Vec<_>) =
        commands(&said).into_iter().partition(|command| command.contains("--transactional-id"));
    assert_eq!((id.len(), others.len()), (1, 4), "{said}");
    for command in others {
        grant(command);
    }
    let needed = format!(
        "--allow-principal User:app --operation Write --operation Describe \
         --transactional-id waybill.{}\n",
        shop.name
    );
    shop.waybill("check", &["--connect"]).exited(1, &[&needed]);
    let said = shop.try_catch_up().exited(1, &[&needed, r#"--transactional-id "*""#]).stderr;
    for command in commands(&said) {
        grant(command);
    }
    let mut running = shop.spawn(&[]);
    running.await_that("the record", |_| shop.values("out") == ["a"]);
    shop.waybill("check", &["--connect"])
        .exited(0, &["not checked: the grant on transactional id"]);
    assert!(!running.stop().stderr.contains("recoveries"));
    let tail = [
        "tail",
        &shop.named("out"),
        "--brokers",
        &SECURITY.sasl_brokers,
        "--client",
        "client.properties",
        "--from-beginning",
        "--until-caught-up",
    ];
    for command in commands(&shop.run(&tail).exited(1, &["needs Read on topic"]).stderr) {
        grant(command);
    }
    assert!(shop.run(&tail).succeeded().stdout.contains("value    a"));
}

#[test]
fn the_documented_acls_are_enough() {
    let shop = shop("{postgres: {url: '${DATABASE_URL}'}}", &format!("{SCRAM}\n{TRUST}"));
    shop.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    let page = std::fs::read_to_string(root().join("docs/security.md")).unwrap();
    for line in page.lines().filter(|line| line.starts_with("acl --")) {
        let arguments = line[4..].replace("shop", &shop.name);
        grant(&format!("--add --allow-principal User:app {arguments}"));
    }
    assert_eq!(shop.catch_up().delivered(), 1);
    assert_eq!(shop.values("out").len(), 1);
}

#[test]
fn every_kind_of_key_store_and_login_authenticates() {
    let certificate = std::fs::read_to_string(SECURITY.folder().join("own.pem"))
        .unwrap()
        .replace('\r', "")
        .trim()
        .replace('\n', " \\\n  ");
    let plain = format!(
        "sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \
         username='app' password='{}';",
        Security::PLAIN_PASSWORD
    );
    let own = "User:CN=shop,O=waybill";
    let key = "ssl.keystore.password=storehush\nssl.keystore.location=STORES/own";
    for (properties, principal) in [
        (format!("{plain}\nssl.truststore.location=STORES/trust.jks"), "User:app"),
        (
            format!("{SCRAM}\nssl.truststore.type=PEM\nssl.truststore.certificates={certificate}"),
            "User:app",
        ),
        (
            format!("{key}.jks\nssl.key.password=keyhush\nssl.truststore.location=STORES/own.pem"),
            own,
        ),
        (
            format!(
                "{key}.p12\nssl.truststore.location=STORES/trust.p12\n\
                 ssl.truststore.password=storehush"
            ),
            own,
        ),
    ] {
        // An authorization error proves that authentication succeeded.
        shop("generator", &properties)
            .try_catch_up()
            .exited(1, &[&format!("`{principal}` needs Write, Describe on transactional id")]);
    }
}

#[test]
fn a_wrong_password_or_certificate_says_which_and_shows_no_secret() {
    let other = "ssl.truststore.location=STORES/other.p12\nssl.truststore.password=storehush";
    for (properties, status, said) in [
        (format!("{}\n{TRUST}", SCRAM.replace("hush", "hushed")), 1, "authentication failed"),
        (format!("{SCRAM}\n{other}"), 1, "certificate is not trusted"),
        (
            format!("{TRUST}\n{}", other.replace("truststore", "keystore")),
            1,
            "refuses this client's certificate",
        ),
        (format!("{SCRAM}\n{TRUST}\nssl.truststore.password=hushed"), 2, "its password is wrong"),
        (format!("{}\n{TRUST}", SCRAM.replace(';', "")), 2, "not a JAAS setting"),
        (
            "sasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule required \
             useKeyTab=true;"
                .into(),
            2,
            "--features kerberos",
        ),
    ] {
        let stderr = shop("generator", &properties).try_catch_up().exited(status, &[said]).stderr;
        assert!(!stderr.contains("hush") && !stderr.contains("trying again"), "{stderr}");
    }
}

#[test]
fn oidc_tokens_are_fetched_and_renewed() {
    // The client logs in again when a tenth of the token's life is left.
    const LIFE_SECONDS: u64 = 20;
    let provider = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/token", provider.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in provider.incoming().flatten() {
            let mut request = Vec::new();
            // The scope, `Z`, is the last byte of the form.
            BufReader::new(&client).read_until(b'Z', &mut request).unwrap();
            let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
            let token = [
                r#"{"alg":"none"}"#,
                &format!(r#"{{"sub":"robot","iat":{},"exp":{}}}"#, now - 1, now + LIFE_SECONDS),
            ]
            .map(|part| URL_SAFE_NO_PAD.encode(part))
            .join(".");
            let status = if String::from_utf8_lossy(&request).contains("Basic aWQ6aHVzaA==") {
                200
            } else {
                401
            };
            _ = write!(
                client,
                "HTTP/1.1 {status} -\r\nconnection: close\r\n\r\n{{\"access_token\":\"{token}.\"}}"
            );
        }
    });
    let properties = format!(
        "{TRUST}\nsasl.oauthbearer.token.endpoint.url={url}
         sasl.login.callback.handler.class=\
             org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler
         sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule \
             required clientId=id clientSecret=hush scope=Z extension_cluster=c;"
    );
    shop("generator", &properties.replace("=hush", "=husk"))
        .try_catch_up()
        .exited(1, &["HTTP status 401"]);
    let shop = shop("{generator: {rpu: 1, duration: 100ms}}", &properties);
    let names =
        format!("--topic {0} --topic waybill.{0} --transactional-id waybill.{0}", shop.name);
    grant(&format!(
        "--add --allow-principal User:robot --operation All --resource-pattern-type prefixed \
         {names}"
    ));
    let mut running = shop.spawn(&[]);
    running.await_that("records from after the first token has expired", |_| {
        let times = Vec::from_iter(shop.records().iter().map(|record| record.timestamp as u64));
        times
            .first()
            .zip(times.last())
            .is_some_and(|(first, last)| last - first > LIFE_SECONDS * 1000)
    });
    assert!(!running.stop().stderr.contains("recoveries"));
}

#[tokio::test]
async fn the_sender_library_names_its_missing_acls() {
    let shop = Shop::new("");
    let senders = Senders::new();
    let config = Config::from_file(write_client(&shop, &format!("{SCRAM}\n{TRUST}"))).unwrap();
    let topic = Writer::new(shop.named("out"), 1).topic;
    let send = async || {
        let mut parent = senders.begin(());
        parent.sender(&config).await?.send(Message::to(&topic).value("a")).await?;
        parent.commit().await
    };
    for needed in ["--transactional-id waybill-sender. --resource-pattern-type prefixed", "--topic"]
    {
        let said = send().await.unwrap_err().to_string();
        assert!(commands(&said)[0].contains(needed), "{said}");
        grant(commands(&said)[0].trim_end_matches(')'));
    }
    send().await.unwrap();
    assert_eq!(shop.values("out"), ["a"]);
}
