//! An order service that publishes "created" if, and only if, its order is stored.
//!
//! `cargo run --example order-service -- DATABASE_URL TOPIC [client.properties]`
//!
//! Given `client.properties`, the service sends straight to Kafka. Otherwise it sends through the
//! database, and `pipeline.yaml` delivers the messages.

use tokio_postgres::{Client, NoTls};
use waybill_sender::{Config, Message, Senders};

type Outcome = Result<(), Box<dyn std::error::Error>>;

struct Service {
    database: Client,
    senders: Senders,
    config: Config,
    topic: String,
}

impl Service {
    async fn place(&mut self, id: i32, quantity: i32) -> Outcome {
        let mut parent = self.senders.begin(self.database.transaction().await?);
        let event = Message::to(&self.topic).key(id.to_string()).value("created");
        parent.sender(&self.config).await?.send(event).await?;
        // If this fails, the message above is never published.
        parent
            .transaction()
            .execute("INSERT INTO orders VALUES ($1, $2)", &[&id, &quantity])
            .await?;
        Ok(parent.commit().await?)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    let mut arguments = std::env::args().skip(1);
    let (url, topic) =
        arguments.next().zip(arguments.next()).ok_or("pass a database URL and a topic")?;
    let config = arguments.next().map_or(Ok(Config::through_database()), Config::from_file)?;
    let (database, connection) = tokio_postgres::connect(&url, NoTls).await?;
    tokio::spawn(connection);
    database
        .batch_execute(
            "CREATE TABLE IF NOT EXISTS orders (id int, quantity int CHECK (quantity > 0))",
        )
        .await?;
    let mut service = Service { database, senders: Senders::new(), config, topic };
    for (id, quantity) in [(1, 2), (2, 0), (3, 5)] {
        match service.place(id, quantity).await {
            Ok(()) => println!("order {id} is placed"),
            Err(error) => println!("order {id} is refused: {error}"),
        }
    }
    Ok(())
}
