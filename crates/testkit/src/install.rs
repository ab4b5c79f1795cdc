//! Getting the programs that the servers need: from the machine if it has them, then from its
//! package manager, then from conda-forge, which needs no root.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::{is_root, output};

const KAFKA_VERSION: &str = "4.4.0";
const KAFKA_3_VERSION: &str = "3.9.1";
pub const DEBEZIUM_VERSION: &str = "3.7.1.Final";
const DEBEZIUM_JDBC_VERSION: &str = "3.6.0.Final";
/// Confluent's client, Numaflow's SDK, a schema validator, and the linters.
const PYTHON_PACKAGES: [&str; 5] = [
    "check-jsonschema==0.33.0",
    "confluent-kafka[avro,schemaregistry]==2.16.2",
    "pynumaflow==0.14.0",
    "ruff==0.17.8",
    "mypy==2.5.0",
];
const APICURIO_VERSION: &str = "2.3.1.Final";
const AVRO_VERSION: &str = "1.12.2";
const COBRIX_VERSION: &str = "2.6.9";
pub const OLDEST_POSTGRES: u32 = 14;
pub const NEWEST_POSTGRES: u32 = 18;
const MYSQL_VERSION: &str = "8.4";
const MIN_JAVA: u32 = 17;

/// The folder that holds what is installed without a package manager.
fn cache() -> Result<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let cache = variable("XDG_CACHE_HOME").or(variable("HOME").map(|home| home.join(".cache")));
    // PostgreSQL does not run as root, and so cannot reach root's home.
    let cache = if is_root() { "/var/cache".into() } else { cache.context("HOME is not set")? }
        .join("waybill");
    fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
    Ok(cache)
}

/// Takes the lock `name`, which keeps other threads and processes waiting until it is dropped.
fn lock(name: &str) -> Result<fs::File> {
    let file = fs::File::create(cache()?.join(format!("{name}.lock")))?;
    file.lock()?;
    Ok(file)
}

/// Returns the cache folder `name`, which `make` fills once, however many processes ask.
fn cached(name: &str, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let _lock = lock(name)?;
    let folder = cache()?.join(name);
    if !folder.join(".complete").exists() {
        eprintln!("installing {name} in {}", folder.display());
        _ = fs::remove_dir_all(&folder);
        make(&folder).with_context(|| format!("cannot install {name}"))?;
        fs::write(folder.join(".complete"), "")?;
    }
    Ok(folder)
}

fn on_path(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path).map(|folder| folder.join(program)).find(|file| file.is_file())
}

fn apt(packages: &[&str]) -> Result<()> {
    let has_sudo = || output(Command::new("sudo").args(["-n", "true"])).is_ok();
    if on_path("apt-get").is_none() || !(is_root() || has_sudo()) {
        bail!("install these Debian packages, or their equivalents: {}", packages.join(" "));
    }
    // apt fails at once if another instance is running.
    let _lock = lock("apt")?;
    eprintln!("installing {}", packages.join(" "));
    let apt_get = || {
        let mut command = Command::new(if is_root() { "env" } else { "sudo" });
        command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-y", "-q"]);
        command
    };
    output(apt_get().arg("update"))?;
    output(apt_get().args(["install", "--no-install-recommends"]).args(packages)).map(drop)
}

/// Installs a conda-forge package, and returns the folder of its programs.
fn conda(package: &str) -> Result<PathBuf> {
    let create = |folder: &Path| {
        output(
            Command::new("micromamba")
                .args(["create", "-y", "-q", "-c", "conda-forge", package, "-p"])
                .arg(folder),
        )
        .map(drop)
    };
    Ok(cached(&package.replace('=', "-"), create)?.join("bin"))
}

/// Finds a program, or else installs these Debian packages.
fn find_or_apt(find: impl Fn() -> Option<PathBuf>, packages: &[&str]) -> Result<PathBuf> {
    // The lock covers the search too, since a program appears before its installation has ended.
    let _lock = lock(&format!("debian-{}", packages[0]))?;
    if let Some(found) = find() {
        return Ok(found);
    }
    apt(packages)?;
    find().with_context(|| format!("Debian's {} is too old, or not on the PATH", packages[0]))
}

/// Finds a program, or else installs the package `debian`, or else calls `otherwise`. If all fail,
/// the error names the Debian package.
fn find_or_install(
    find: impl Fn() -> Option<PathBuf>,
    debian: &str,
    otherwise: impl FnOnce() -> Result<PathBuf>,
) -> Result<PathBuf> {
    find_or_apt(find, &[debian]).or_else(|first| {
        otherwise().with_context(|| format!("{first:#}; or put micromamba on the PATH"))
    })
}

/// Installs what building waybill needs besides Rust.
pub fn build_tools() -> Result<()> {
    let has_libraries =
        output(Command::new("pkg-config").args(["--exists", "openssl", "zlib"])).is_ok();
    if has_libraries && ["cc", "c++", "make"].iter().all(|program| on_path(program).is_some()) {
        return Ok(());
    }
    apt(&["build-essential", "pkg-config", "libssl-dev", "zlib1g-dev"])
}

/// The folder of PostgreSQL's programs. `WAYBILL_TEST_POSTGRES` names another, or a major version.
pub fn postgres() -> Result<PathBuf> {
    match std::env::var("WAYBILL_TEST_POSTGRES") {
        Ok(version) if let Ok(version) = version.parse::<u32>() => return postgres_of(version),
        Ok(folder) => return Ok(folder.into()),
        Err(_) => {}
    }
    let find = || {
        let debian = (OLDEST_POSTGRES..40)
            .rev()
            .map(|version| format!("/usr/lib/postgresql/{version}/bin/initdb"));
        let initdb =
            debian.map(PathBuf::from).find(|file| file.is_file()).or_else(|| on_path("initdb"))?;
        Some(initdb.canonicalize().ok()?.parent()?.into())
    };
    find_or_install(find, "postgresql", || postgres_of(NEWEST_POSTGRES))
}

/// The folder of the programs of one PostgreSQL version: a major version, or a release such as
/// `16.4`.
pub fn postgres_of(version: impl std::fmt::Display) -> Result<PathBuf> {
    conda(&format!("postgresql={version}"))
}

pub fn cargo_audit() -> Result<PathBuf> {
    Ok(conda("cargo-audit")?.join("cargo-audit"))
}

/// MySQL's server. `WAYBILL_TEST_MYSQL` names another version.
pub fn mysql() -> Result<PathBuf> {
    let version = std::env::var("WAYBILL_TEST_MYSQL").unwrap_or(MYSQL_VERSION.into());
    Ok(conda(&format!("mysql-server={version}"))?.join("mysqld"))
}

/// MariaDB's server, from packages that start no service.
pub fn mariadb() -> Result<PathBuf> {
    let find = || {
        on_path("mariadb-install-db")
            .and(on_path("mariadbd").or(Some("/usr/sbin/mariadbd".into())))
            .filter(|file| file.is_file())
    };
    find_or_apt(find, &["mariadb-server-core", "mariadb-client-core"])
}

/// The `java` program of a JDK that is recent enough for Kafka.
pub fn java() -> Result<PathBuf> {
    let find = || {
        let java = on_path("java")?;
        let modules = output(Command::new(&java).arg("--list-modules")).ok()?;
        let version: u32 =
            modules.split_once("jdk.compiler@")?.1.split(['.', '\n', '-']).next()?.parse().ok()?;
        (version >= MIN_JAVA).then_some(java)
    };
    find_or_install(find, "default-jdk-headless", || Ok(conda("openjdk=21")?.join("java")))
}

/// The `bin` folder of a Python environment with all that the tests and lints need.
pub fn python() -> Result<PathBuf> {
    let find = || {
        let python = on_path("python3")?;
        let probe = "import sys, ensurepip; assert sys.version_info >= (3, 10)";
        output(Command::new(&python).args(["-c", probe])).ok().map(|_| python)
    };
    let make = |folder: &Path| {
        let python =
            find_or_install(find, "python3-venv", || Ok(conda("python=3.12")?.join("python3")))?;
        output(Command::new(python).args(["-m", "venv"]).arg(folder))?;
        output(Command::new(folder.join("bin/pip")).args(["install", "-q"]).args(PYTHON_PACKAGES))
            .map(drop)
    };
    Ok(cached(
        &format!("python-{:08x}", crc32fast::hash(PYTHON_PACKAGES.concat().as_bytes())),
        make,
    )?
    .join("bin"))
}

/// Finds or installs a program that has the same name as its package.
pub fn program(name: &str) -> Result<PathBuf> {
    find_or_install(|| on_path(name), name, || Ok(conda(name)?.join(name)))
}

/// A folder for `LOCPATH` that holds these locales, each as `NAME.UTF-8`.
pub fn locales(names: &[&str]) -> Result<PathBuf> {
    cached(&format!("locales-{}", names.join("-")), |folder| {
        if !Path::new("/usr/share/i18n/locales").is_dir() {
            apt(&["locales"])?;
        }
        fs::create_dir_all(folder)?;
        for name in names {
            let mut command = Command::new("localedef");
            command.args(["-i", name, "-f", "UTF-8"]).arg(folder.join(format!("{name}.UTF-8")));
            output(&mut command)?;
        }
        Ok(())
    })
}

pub fn chromium() -> Result<PathBuf> {
    let find = || ["chromium", "chromium-browser", "google-chrome"].into_iter().find_map(on_path);
    find_or_apt(find, &["chromium"])
}

/// A folder with the files of these Debian packages. They are only unpacked, since installing them
/// would start a server.
fn unpacked(packages: &[&str]) -> Result<PathBuf> {
    cached(&format!("unpacked-{}", packages[0]), |folder| {
        fs::create_dir_all(folder.join("lists/partial"))?;
        let script = r#"
            apt() { apt-get -q -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD" "$@"; }
            apt update && apt download "$@" && for it in *.deb; do dpkg-deb -x "$it" .; done"#;
        let mut shell = Command::new("sh");
        output(shell.args(["-ec", script, "unpack"]).args(packages).current_dir(folder)).map(drop)
    })
}

/// Prometheus' server, or its `promtool`.
pub fn prometheus(program: &str) -> Result<PathBuf> {
    let unpack = || Ok(unpacked(&["prometheus"])?.join("usr/bin").join(program));
    on_path(program).map_or_else(unpack, Ok)
}

/// PgBouncer, and the folder of the libraries that it needs.
pub fn pgbouncer() -> Result<(PathBuf, PathBuf)> {
    let folder = unpacked(&["pgbouncer", "libc-ares2", "libevent-2.1-7"])?;
    let libraries = format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    Ok((folder.join("usr/sbin/pgbouncer"), folder.join(libraries)))
}

/// The folder of MariaDB's optional plugins.
pub fn mariadb_plugins() -> Result<PathBuf> {
    Ok(unpacked(&["mariadb-server"])?.join("usr/lib/mysql/plugin"))
}

/// The `go` program, from the `PATH` or conda-forge. Debian's is too old for Numaflow's SDK.
pub fn go() -> Result<PathBuf> {
    on_path("go").map_or_else(|| Ok(conda("go-nocgo")?.join("go")), Ok)
}

/// A folder with Kafka's and Kafka Connect's jars in `lib`.
pub fn kafka() -> Result<PathBuf> {
    let kafka = ["kafka_2.13", "kafka-tools", "connect-runtime", "connect-json"]
        .map(|name| ("org.apache.kafka", name, KAFKA_VERSION));
    let logging = ["slf4j-api", "slf4j-simple"].map(|name| ("org.slf4j", name, "2.0.20"));
    cached(&format!("kafka-{KAFKA_VERSION}"), |folder| {
        jars(folder, &[&kafka[..], &logging].concat(), "")
    })
}

/// A folder with the jars of a Kafka 3 broker in `lib`.
pub fn kafka_3() -> Result<PathBuf> {
    let wanted = [
        ("org.apache.kafka", "kafka_2.13", KAFKA_3_VERSION),
        ("org.slf4j", "slf4j-simple", "1.7.36"),
    ];
    cached(&format!("kafka-{KAFKA_3_VERSION}"), |folder| jars(folder, &wanted, ""))
}

/// A folder for Kafka Connect's `plugin.path`.
pub fn debezium(connector: &str) -> Result<PathBuf> {
    let name = format!("debezium-connector-{connector}");
    let in_connect = "org.apache.kafka,org.slf4j,org.eclipse.jetty,org.glassfish";
    if connector == "jdbc" {
        return cached(&format!("{name}-{DEBEZIUM_JDBC_VERSION}"), |folder| {
            unpack_archive(folder, ["io.debezium", &name, DEBEZIUM_JDBC_VERSION, "plugin"])
        });
    }
    cached(&format!("{name}-{DEBEZIUM_VERSION}"), |folder| {
        jars(folder, &[("io.debezium", &name, DEBEZIUM_VERSION)], in_connect)
    })
}

/// A folder with Apache Avro's jars in `lib`.
pub fn avro() -> Result<PathBuf> {
    cached(&format!("avro-{AVRO_VERSION}"), |folder| {
        jars(folder, &[("org.apache.avro", "avro", AVRO_VERSION)], "")
    })
}

/// A folder with the jars of Cobrix's copybook reader in `lib`.
pub fn cobrix() -> Result<PathBuf> {
    cached(&format!("cobrix-{COBRIX_VERSION}"), |folder| {
        jars(folder, &[("za.co.absa.cobrix", "cobol-parser_2.12", COBRIX_VERSION)], "")
    })
}

/// The jar that runs Apicurio's registry.
pub fn apicurio() -> Result<PathBuf> {
    let name = format!("apicurio-registry-app-{APICURIO_VERSION}");
    let folder = cached(&name, |folder| {
        unpack_archive(folder, ["io.apicurio", "apicurio-registry-app", APICURIO_VERSION, "all"])
    })?;
    Ok(folder.join(format!("{name}-runner.jar")))
}

/// Downloads a Maven artifact that is a `.tar.gz`, and unpacks it in `folder`.
fn unpack_archive(folder: &Path, [group, name, version, classifier]: [&str; 4]) -> Result<()> {
    let artifact = format!("-Dartifact={group}:{name}:{version}:tar.gz:{classifier}");
    output(maven(folder, "copy")?.args(["-DoutputDirectory=.", &artifact]))?;
    let archive = format!("{name}-{version}-{classifier}.tar.gz");
    output(Command::new("tar").args(["xzf", &archive]).current_dir(folder)).map(drop)
}

/// The command that runs a goal of Maven's dependency plugin in `folder`, which is created.
fn maven(folder: &Path, goal: &str) -> Result<Command> {
    let java = java()?.canonicalize()?;
    let mut command = Command::new(find_or_install(
        || on_path("mvn"),
        "maven",
        || Ok(conda("maven")?.join("mvn")),
    )?);
    fs::create_dir_all(folder)?;
    command.current_dir(folder).envs(java.ancestors().nth(2).map(|home| ("JAVA_HOME", home)));
    command.args([
        "-B",
        "-q",
        &format!("org.apache.maven.plugins:maven-dependency-plugin:3.11.0:{goal}"),
    ]);
    Ok(command)
}

/// Downloads `artifacts` and their runtime dependencies to `lib` in `folder`.
fn jars(folder: &Path, artifacts: &[(&str, &str, &str)], excluded_groups: &str) -> Result<()> {
    let mut command = maven(folder, "copy-dependencies")?;
    let dependency = |(group, name, version): &(&str, &str, &str)| {
        format!(
            "<dependency><groupId>{group}</groupId><artifactId>{name}</artifactId>\
             <version>{version}</version></dependency>"
        )
    };
    let dependencies: String = artifacts.iter().map(dependency).collect();
    fs::write(
        folder.join("pom.xml"),
        format!(
            "<project><modelVersion>4.0.0</modelVersion><groupId>waybill</groupId>\
             <artifactId>servers</artifactId><version>1</version>\
             <dependencies>{dependencies}</dependencies></project>"
        ),
    )?;
    command.args([
        "-DincludeScope=runtime",
        "-DoutputDirectory=lib",
        &format!("-DexcludeGroupIds={excluded_groups}"),
    ]);
    output(&mut command).map(drop)
}

/// The folder of MIT Kerberos's client programs. Its servers are in `../sbin`.
pub fn kdc() -> Result<PathBuf> {
    conda("krb5")
}

/// Installs what the `kerberos` feature needs: the headers of Cyrus SASL and of MIT Kerberos, and
/// libclang to read the latter.
pub fn kerberos() -> Result<()> {
    const PACKAGES: [&str; 3] = ["libsasl2-dev", "libkrb5-dev", "libclang-dev"];
    if output(Command::new("dpkg").arg("--status").args(PACKAGES)).is_ok() {
        return Ok(());
    }
    apt(&PACKAGES)
}
