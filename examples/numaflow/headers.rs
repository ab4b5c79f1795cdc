//! A Numaflow map function that reads a header of the HTTP request.

use numaflow::map::{MapRequest, Mapper, Message, Server};

struct ReadHeader;

#[tonic::async_trait]
impl Mapper for ReadHeader {
    async fn map(&self, request: MapRequest) -> Vec<Message> {
        let header = request.headers.get("X-My-Header").map_or("", String::as_str);
        let value = format!("{}, with {header}", String::from_utf8_lossy(&request.value));
        vec![Message::new(value.into()).with_keys(request.keys)]
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    Server::new(ReadHeader).start().await
}
