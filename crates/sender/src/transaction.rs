//! The transactions that can be a parent.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use crate::Message;

/// A transaction that senders can depend on. Use `()` for a parent that has only Kafka messages.
///
/// ```
/// struct Ledger(Vec<u32>);
///
/// impl waybill_sender::Transaction for Ledger {
///     type Error = std::io::Error;
///
///     async fn commit(self) -> std::io::Result<()> {
///         std::fs::write("ledger", format!("{:?}", self.0))
///     }
///
///     async fn rollback(self) -> std::io::Result<()> {
///         Ok(())
///     }
/// }
/// ```
pub trait Transaction: Send + Sized {
    /// The error from a commit, a rollback or a send.
    type Error: std::error::Error + Send + Sync + 'static;

    /// Commits, and must fail unless the commit took effect. Beware that after an error in a
    /// transaction, PostgreSQL answers `COMMIT` with a rollback, and reports no error.
    fn commit(self) -> impl Future<Output = Result<(), Self::Error>> + Send;

    /// Rolls back. Dropping the transaction must do the same.
    fn rollback(self) -> impl Future<Output = Result<(), Self::Error>> + Send;

    /// Runs [`Call::SQL`], for [`Config::through_database`](crate::Config::through_database).
    /// Returns `None` if this is not a PostgreSQL transaction.
    fn send(
        &mut self,
        _call: &Call,
    ) -> impl Future<Output = Option<Result<(), Self::Error>>> + Send {
        async { None }
    }
}

/// The parameters of [`Call::SQL`], in order.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Call {
    /// `$1`
    pub topic: String,
    /// `$2`
    pub key: Option<Vec<u8>>,
    /// `$3`
    pub value: Option<Vec<u8>>,
    /// `$4`, which is JSON.
    pub headers: String,
    /// `$5`
    pub partition: Option<i32>,
}

impl Call {
    /// The statement that sends one message through the database.
    pub const SQL: &str =
        "SELECT waybill.send($1::text, $2::bytea, $3::bytea, $4::text::jsonb, $5::int)";

    pub(crate) fn of(Message { topic, partition, key, value, headers }: Message) -> Self {
        let headers = headers
            .into_iter()
            .map(|(name, value)| json!([name, {"base64": STANDARD.encode(value)}]));
        Self {
            topic,
            key,
            value,
            headers: serde_json::Value::from_iter(headers).to_string(),
            partition,
        }
    }
}

impl Transaction for () {
    type Error = std::convert::Infallible;

    async fn commit(self) -> Result<(), Self::Error> {
        Ok(())
    }

    async fn rollback(self) -> Result<(), Self::Error> {
        Ok(())
    }
}

/// A statement that fails if the transaction has had an error, which `COMMIT` would not report.
#[cfg(any(feature = "tokio-postgres", feature = "sqlx"))]
const PROBE: &str = "SELECT";

#[cfg(feature = "tokio-postgres")]
impl Transaction for tokio_postgres::Transaction<'_> {
    type Error = tokio_postgres::Error;

    async fn commit(self) -> Result<(), Self::Error> {
        self.batch_execute(PROBE).await?;
        self.commit().await
    }

    async fn rollback(self) -> Result<(), Self::Error> {
        self.rollback().await
    }

    async fn send(&mut self, call: &Call) -> Option<Result<(), Self::Error>> {
        Some(
            self.execute(
                Call::SQL,
                &[&call.topic, &call.key, &call.value, &call.headers, &call.partition],
            )
            .await
            .map(drop),
        )
    }
}

#[cfg(feature = "sqlx")]
impl Transaction for sqlx::Transaction<'_, sqlx::Postgres> {
    type Error = sqlx::Error;

    async fn commit(mut self) -> Result<(), Self::Error> {
        sqlx::query(PROBE).execute(&mut *self).await?;
        self.commit().await
    }

    async fn rollback(self) -> Result<(), Self::Error> {
        self.rollback().await
    }

    async fn send(&mut self, call: &Call) -> Option<Result<(), Self::Error>> {
        let query = sqlx::query(Call::SQL)
            .bind(&call.topic)
            .bind(&call.key)
            .bind(&call.value)
            .bind(&call.headers)
            .bind(call.partition);
        Some(query.execute(&mut **self).await.map(drop))
    }
}
