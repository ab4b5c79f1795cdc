//! The `OPTIONS` command.

use waybill_core::Located;

use super::Setting;
use super::commands::unsupported;
use super::parser::{Parsed, Parser};
use super::scanner::Token;

/// The first word of each option.
const OPTIONS: [&str; 14] = [
    "CDCOP",
    "USE",
    "AVRO",
    "CONFLUENT",
    "NAMESPACE",
    "APPLICATION",
    "PSEUDO",
    "STRIP",
    "ISO8601",
    "LOGICAL",
    "IGNORE",
    "METADATA",
    "MAX",
    "ROTATE",
];

/// IBM's coded character set identifier for UTF-8.
const CCSID_UTF_8: usize = 1208;

impl Parser<'_> {
    pub fn options(&mut self) -> Parsed<()> {
        loop {
            let start = self.span();
            if let Some(value) = self.option()? {
                let span = self.since(&start);
                self.syntax.options.push(Located { value, span });
            }
            if !self.skip(",") && !self.is_any(&OPTIONS) {
                return Ok(());
            }
        }
    }

    /// Parses one option. `None` for an option that has no effect.
    fn option(&mut self) -> Parsed<Option<Setting>> {
        self.skip("USE");
        let word = self.name("an option")?;
        Ok(match word.value.to_ascii_uppercase().as_str() {
            "CDCOP" => {
                let letters = self
                    .parenthesised(|parser| parser.text().map(|letter| letter.value))?
                    .try_into();
                let wrong =
                    |_| word.error("`CDCOP` takes three letters").fix("write CDCOP('I','U','D')");
                Some(Setting::Letters(letters.map_err(wrong)?))
            }
            "AVRO" => self.expect("COMPATIBLE NAMES").map(|()| Some(Setting::CompatibleNames))?,
            "STRIP" => self.expect("TRAILING SPACES").map(|()| Some(Setting::StripSpaces))?,
            "IGNORE" => self.expect("NOMAPPING").map(|()| Some(Setting::IgnoreUnmapped))?,
            "LOGICAL" => self.expect("DECIMAL TYPE").map(|()| Some(Setting::LogicalDecimals))?,
            "NAMESPACE" => Some(Setting::Namespace(self.bare("a namespace", &[';', ','])?.value)),
            "CONFLUENT" => {
                self.expect("REPOSITORY")?;
                Some(Setting::Registry(self.bare("a URL", &[';', ','])?))
            }
            "ISO8601" => {
                self.expect("PRECISION")?;
                match self.count()? {
                    Located { value: digits @ 0..=12, .. } => {
                        Some(Setting::Precision(digits as u8))
                    }
                    digits => return Err(digits.error("expected 0 to 12 digits")),
                }
            }
            "METADATA" => Some(Setting::Metadata(self.parenthesised(|parser| {
                let member = parser.name("a member")?;
                let renamed = if parser.skip("AS") { Some(parser.name("a name")?) } else { None };
                Ok((member, renamed))
            })?)),
            "APPLICATION" => {
                self.expect("ENCODING SCHEME =")?;
                match self.count()? {
                    Located { value: CCSID_UTF_8, .. } => None,
                    other => {
                        return Err(other.error("messages are always in UTF-8").fix("write 1208"));
                    }
                }
            }
            "PSEUDO" => {
                self.expect("NULL =")?;
                if self.is("YES") {
                    return Err(unsupported(&word, "`PSEUDO NULL = YES`"));
                }
                self.expect("NO").map(|()| None)?
            }
            "MAX" | "ROTATE" => {
                if !self.skip("DELAY") && !self.skip("SIZE") {
                    self.expect("IN FLIGHT")?;
                }
                self.bare("an amount", &[';', ','])?;
                // Skip the amount's unit.
                if matches!(self.token, Token::Word(_))
                    && !self.is_any(&OPTIONS)
                    && !self.starts_a_line()
                {
                    self.advance();
                }
                self.diagnostics.push(word.warning("this option has no effect in waybill"));
                None
            }
            other => {
                return Err(word
                    .error(format!("unknown option `{}`", word.value))
                    .suggest(other, OPTIONS));
            }
        })
    }

    fn parenthesised<T>(&mut self, item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.expect("(")?;
        let items = self.list(item)?;
        self.expect(")").map(|()| items)
    }
}
