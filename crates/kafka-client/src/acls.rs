//! Errors for missing ACLs, each with the `kafka-acls.sh` command that adds the ACL.

use waybill_core::Error;

use crate::Client;

/// A Kafka resource that an ACL applies to.
#[derive(Clone, Copy)]
pub enum Resource<'a> {
    Topic(&'a str),
    Group(&'a str),
    TransactionalId(&'a str),
    /// Every transactional id with this prefix.
    TransactionalIds(&'a str),
}

/// A set of operations on one resource. Operations are spelled as `kafka-acls.sh` takes them.
#[derive(Clone, Copy)]
pub struct Acl<'a> {
    pub resource: Resource<'a>,
    pub operations: &'a [&'a str],
}

impl Acl<'_> {
    /// The operations that a producer needs, on a topic or on its transactional id.
    pub const WRITE: &'static [&'static str] = &["Write", "Describe"];
}

impl std::fmt::Display for Resource<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Topic(name) => write!(f, "topic `{name}`"),
            Self::Group(name) => write!(f, "group `{name}`"),
            Self::TransactionalId(name) => write!(f, "transactional id `{name}`"),
            Self::TransactionalIds(name) => write!(f, "transactional ids that start with `{name}`"),
        }
    }
}

impl Client {
    /// The error for a client that lacks `acl`. Its fix is the command that adds the ACL.
    pub fn missing_acl_error(&self, acl: Acl<'_>) -> Error {
        let mut fix = self.acl_command(acl);
        if matches!(acl.resource, Resource::TransactionalId(_) | Resource::TransactionalIds(_)) {
            fix += &format!(
                "\nor, for every id, which lets it fence any other producer:\n{}",
                self.acl_command(Acl { resource: Resource::TransactionalId("*"), ..acl })
            );
        }
        Error::stop(format!(
            "authorization failed: `{}` needs {} on {}",
            self.principal(),
            acl.operations.join(", "),
            acl.resource
        ))
        .fix(fix)
    }

    /// The `kafka-acls.sh` command that grants an ACL to this client's principal.
    pub fn acl_command(&self, Acl { resource, operations }: Acl<'_>) -> String {
        let resource = match resource {
            Resource::Topic(name) => format!("--topic {}", shell_quote(name)),
            Resource::Group(name) => format!("--group {}", shell_quote(name)),
            Resource::TransactionalId("*") => r#"--transactional-id "*""#.into(),
            Resource::TransactionalId(name) => format!("--transactional-id {}", shell_quote(name)),
            Resource::TransactionalIds(name) => {
                format!("--transactional-id {} --resource-pattern-type prefixed", shell_quote(name))
            }
        };
        let is_secured =
            self.get("security.protocol").is_some_and(|protocol| protocol != "plaintext");
        format!(
            "kafka-acls.sh --bootstrap-server {}{} --add --allow-principal {} \
             --operation {} {resource}",
            shell_quote(self.brokers()),
            if is_secured { " --command-config admin.properties" } else { "" },
            shell_quote(&self.principal()),
            operations.join(" --operation "),
        )
    }
}

/// Quotes `word` for a POSIX shell, if it needs quoting.
fn shell_quote(word: &str) -> String {
    let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "._-:,=/".contains(c));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
