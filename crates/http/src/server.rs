//! Accepting connections.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use openssl::ssl::{Ssl, SslAcceptor};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;
use tokio_openssl::SslStream;
use waybill_core::{Error, Result};

use crate::Tls;

const MAX_CONNECTIONS: usize = 4096;
/// The size limit for a request's line and headers.
const MAX_HEAD: usize = 64 << 10;
/// The time limit for each of a TLS handshake, a request's head, and its body.
pub const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// How long to wait for responses in progress at shutdown, or for the rest of a rejected body.
pub const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

pub type Request = hyper::Request<Incoming>;
pub type Response = hyper::Response<Full<Bytes>>;

/// An address to listen on, and its TLS settings.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listener {
    /// The address, as `host:port`.
    pub address: String,
    pub tls: Tls,
}

/// Answers the requests of one server.
pub(crate) trait Handler: Send + Sync + 'static {
    fn handle(&self, request: Request) -> impl Future<Output = Response> + Send;
}

/// A running server. Dropping it stops it, after a short wait for the responses in progress.
pub struct Server {
    pub address: SocketAddr,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Server {
    pub(crate) fn start(
        Listener { address, tls }: &Listener,
        handler: impl Handler,
    ) -> Result<Self> {
        let failed = |error| {
            Error::stop(format!("cannot listen on {address}: {error}"))
                .fix("end the program that has this port, or choose another address")
        };
        let acceptor = tls.acceptor()?;
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
        let listener = runtime.block_on(bind(address)).map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;
        let (shutdown, shutdown_requested) = oneshot::channel();
        let thread = std::thread::spawn(move || {
            runtime.block_on(async {
                let connections = GracefulShutdown::new();
                tokio::select! {
                    _ = accept(listener, acceptor, Arc::new(handler), &connections) => {}
                    _ = shutdown_requested => {}
                }
                _ = timeout(DRAIN_TIMEOUT, connections.shutdown()).await;
            });
            runtime.shutdown_background();
        });
        Ok(Self { address, running: Some((shutdown, thread)) })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((shutdown, thread)) = self.running.take() {
            drop(shutdown);
            _ = thread.join();
        }
    }
}

/// Listens on `address`, preferring IPv4 if the host has both kinds of address.
async fn bind(address: &str) -> std::io::Result<TcpListener> {
    let found = tokio::net::lookup_host(address).await?.min_by_key(SocketAddr::is_ipv6);
    let address = found.ok_or(std::io::ErrorKind::AddrNotAvailable)?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(MAX_CONNECTIONS as u32)
}

async fn accept(
    listener: TcpListener,
    acceptor: Option<SslAcceptor>,
    handler: Arc<impl Handler>,
    connections: &GracefulShutdown,
) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                tracing::warn!("a connection cannot be accepted: {error}");
                tokio::time::sleep(Duration::from_millis(500)).await;
                continue;
            }
        };
        _ = stream.set_nodelay(true);
        let acceptor = acceptor.clone();
        let handler = handler.clone();
        let watcher = connections.watcher();
        tokio::spawn(async move {
            match acceptor {
                None => serve(stream, handler, watcher).await,
                Some(acceptor) => {
                    if let Some(stream) = tls_handshake(&acceptor, stream).await {
                        serve(stream, handler, watcher).await;
                    }
                }
            }
            drop(permit);
        });
    }
}

async fn tls_handshake(acceptor: &SslAcceptor, stream: TcpStream) -> Option<SslStream<TcpStream>> {
    let mut stream = SslStream::new(Ssl::new(acceptor.context()).ok()?, stream).ok()?;
    timeout(READ_TIMEOUT, Pin::new(&mut stream).accept()).await.ok()?.ok()?;
    Some(stream)
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    handler: Arc<impl Handler>,
    watcher: Watcher,
) {
    let service = service_fn(move |request| {
        let handler = handler.clone();
        async move { Ok::<_, Infallible>(handler.handle(request).await) }
    });
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(READ_TIMEOUT)
        .max_buf_size(MAX_HEAD)
        .half_close(true);
    _ = watcher.watch(builder.serve_connection(TokioIo::new(stream), service)).await;
}
