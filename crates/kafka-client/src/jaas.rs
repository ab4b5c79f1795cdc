//! Parses `sasl.jaas.config`: a class, a flag, `name=value` pairs and a semicolon.

use waybill_core::Diagnostic;

use crate::pending::PendingProperties;

#[derive(Debug, PartialEq, Eq)]
struct LoginModule {
    class: String,
    options: Vec<(String, String)>,
}

/// Replaces `sasl.jaas.config` with librdkafka's properties. Returns any SASL extensions.
pub(crate) fn apply(pending: &mut PendingProperties) -> Result<Vec<(String, String)>, Diagnostic> {
    let Some(text) = pending.take("sasl.jaas.config") else { return Ok(Vec::new()) };
    let malformed = || {
        text.error("this is not a JAAS setting")
            .fix(r#"write CLASS required name="value" …; and put quotes around each value"#)
    };
    let LoginModule { class, options } = parse(&text.value).ok_or_else(malformed)?;
    let login: &[_] = &[("username", "sasl.username"), ("password", "sasl.password")];
    let (mechanism, names): (_, &[_]) = match class.rsplit('.').next().unwrap_or_default() {
        "PlainLoginModule" => (Some("PLAIN"), login),
        "ScramLoginModule" => (None, login),
        "Krb5LoginModule" => (
            Some("GSSAPI"),
            &[
                ("principal", "sasl.kerberos.principal"),
                ("keyTab", "sasl.kerberos.keytab"),
                ("useKeytab", "sasl.kerberos.keytab"),
            ],
        ),
        "OAuthBearerLoginModule" => (
            Some("OAUTHBEARER"),
            &[
                ("clientId", "sasl.oauthbearer.client.id"),
                ("clientSecret", "sasl.oauthbearer.client.secret"),
                ("scope", "sasl.oauthbearer.scope"),
                ("ssl.truststore.location", "https.ca.location"),
                ("ssl.truststore.password", "https.ca.password"),
            ],
        ),
        _ => {
            return Err(text
                .error("this login module is Java code, which cannot run here")
                .fix("use Kafka's Plain, Scram or OAuthBearer module, or Krb5LoginModule"));
        }
    };
    if let Some(mechanism) = mechanism
        && pending.get("sasl.mechanism").is_none()
    {
        pending.put("sasl.mechanism", text.with(mechanism.into()));
    }
    for (name, value) in &options {
        // IBM's JDK takes a path or a URL in `useKeytab`, where other JDKs take `true`.
        let is_keytab = name.eq_ignore_ascii_case("useKeytab") || name == "keyTab";
        let value = if is_keytab {
            value.trim_start_matches("file:").replacen("///", "/", 1)
        } else {
            value.clone()
        };
        if let Some((_, property)) = names.iter().find(|(known, _)| known == name)
            && (!is_keytab || value != "true")
        {
            pending.put(property, text.with(value));
        }
    }
    Ok(options
        .into_iter()
        .filter_map(|(name, value)| Some((name.strip_prefix("extension_")?.into(), value)))
        .collect())
}

fn parse(text: &str) -> Option<LoginModule> {
    let rest = &mut { text };
    let class = word(rest)?;
    let flag = word(rest)?.to_ascii_lowercase();
    if !["required", "requisite", "sufficient", "optional"].contains(&&*flag) {
        return None;
    }
    let mut options = Vec::new();
    while !skip(rest, ";") {
        let name = word(rest)?;
        if !skip(rest, "=") {
            return None;
        }
        options.push((name, word(rest)?));
    }
    skip(rest, "");
    rest.is_empty().then_some(LoginModule { class, options })
}

/// Skips white space and comments, and then `symbol`. Returns whether `symbol` was there.
fn skip(rest: &mut &str, symbol: &str) -> bool {
    loop {
        *rest = rest.trim_start();
        let Some((start, end)) =
            [("//", "\n"), ("/*", "*/")].into_iter().find(|(start, _)| rest.starts_with(start))
        else {
            break;
        };
        *rest = rest[start.len()..].split_once(end).map_or("", |(_, after)| after);
    }
    let Some(after) = rest.strip_prefix(symbol) else { return false };
    *rest = after;
    true
}

/// Reads a bare word or a quoted string.
fn word(rest: &mut &str) -> Option<String> {
    let Some(quote) = ['"', '\''].into_iter().find(|quote| skip(rest, &quote.to_string())) else {
        let (word, after) = rest.split_at(
            rest.find(|c: char| c.is_whitespace() || "=;\"'/".contains(c)).unwrap_or(rest.len()),
        );
        *rest = after;
        return (!word.is_empty()).then(|| word.into());
    };
    let (mut word, mut characters) = (String::new(), rest.chars());
    loop {
        word.push(match characters.next()? {
            '\\' => match characters.next()? {
                'n' => '\n',
                't' => '\t',
                'r' => '\r',
                escaped => escaped,
            },
            character if character == quote => break,
            character => character,
        });
    }
    *rest = characters.as_str();
    Some(word)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn quoted_jaas_password_round_trips(
            password in r#"[;=/*"'\\ é$a]{0,12}"#,
            gap in r"| |/\* ; \*/|// x\n",
        ) {
            let quoted = password.replace('\\', r"\\").replace('"', "\\\"");
            let text = format!(
                "a.B REQUIRED username='$ConnectionString'{gap}\
                 password = \"{quoted}\"{gap}debug=true;{gap}"
            );
            let options =
                [("username", "$ConnectionString"), ("password", &password), ("debug", "true")]
                    .map(|(name, value)| (name.into(), value.into()));
            let expected = LoginModule { class: "a.B".into(), options: options.into() };
            prop_assert_eq!(parse(&text), Some(expected));
        }

        #[test]
        fn jaas_config_without_a_semicolon_is_rejected(text in r#"a required [=/*"'\\ éa]{0,12}"#) {
            prop_assert_eq!(parse(&text), None);
        }
    }
}
