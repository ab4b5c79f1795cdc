//! A TCP relay between waybill and a database, which can be cut, stalled or silenced.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, RwLock, RwLockWriteGuard};

use super::Shop;

pub struct Relay {
    port: u16,
    server_port: u16,
    links: Arc<Mutex<Vec<Arc<Link>>>>,
    /// Write-locked while the relay is stalled.
    stall_lock: Arc<RwLock<()>>,
}

/// One relayed connection.
struct Link {
    /// The client's socket, then the server's.
    ends: [TcpStream; 2],
    /// Whether the client has sent `START_REPLICATION`.
    is_stream: AtomicBool,
    is_silent: AtomicBool,
}

impl Relay {
    pub fn in_front_of(server_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self {
            port: listener.local_addr().unwrap().port(),
            server_port,
            links: Arc::default(),
            stall_lock: Arc::default(),
        };
        let links = relay.links.clone();
        let stall_lock = relay.stall_lock.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(("127.0.0.1", server_port)) else { continue };
                let link = Arc::new(Link {
                    ends: [client, server],
                    is_stream: false.into(),
                    is_silent: false.into(),
                });
                let mut links = links.lock().unwrap();
                links.retain(|link| {
                    Arc::strong_count(link) > 1 || link.is_silent.load(Ordering::Relaxed)
                });
                links.push(link.clone());
                for from in [0, 1] {
                    let link = link.clone();
                    let stall_lock = stall_lock.clone();
                    std::thread::spawn(move || link.forward(from, &stall_lock));
                }
            }
        });
        relay
    }

    /// The argument for `--set` that sends the shop's pipeline through this relay.
    pub fn variable(&self, shop: &Shop) -> String {
        self.divert(&format!("DATABASE_URL={}", shop.url))
    }

    /// `url` with the relay's port in place of the server's.
    pub fn divert(&self, url: &str) -> String {
        url.replace(&format!(":{}", self.server_port), &format!(":{}", self.port))
    }

    /// Closes every open connection.
    pub fn cut(&self) {
        for link in self.links.lock().unwrap().drain(..) {
            link.close();
        }
    }

    /// Holds back all traffic until the guard is dropped.
    pub fn stall(&self) -> RwLockWriteGuard<'_, ()> {
        self.stall_lock.write().unwrap()
    }

    /// Discards all further traffic on the replication connections that are open now. Neither side
    /// learns when the other closes.
    pub fn silence_streams(&self) {
        for link in self.links.lock().unwrap().iter() {
            link.is_silent.store(link.is_stream.load(Ordering::Relaxed), Ordering::Relaxed);
        }
    }
}

impl Link {
    /// Copies bytes from `ends[from]` to the other end, until either closes.
    fn forward(&self, from: usize, stall_lock: &RwLock<()>) -> io::Result<()> {
        let mut source = &self.ends[from];
        let mut target = &self.ends[1 - from];
        let mut buffer = vec![0; 1 << 16];
        target.set_nodelay(true)?;
        while let Ok(length @ 1..) = source.read(&mut buffer) {
            let bytes = &buffer[..length];
            if from == 0 && String::from_utf8_lossy(bytes).contains("START_REPLICATION") {
                self.is_stream.store(true, Ordering::Relaxed);
            }
            drop(stall_lock.read());
            if !self.is_silent.load(Ordering::Relaxed) && target.write_all(bytes).is_err() {
                break;
            }
        }
        if !self.is_silent.load(Ordering::Relaxed) {
            self.close();
        }
        Ok(())
    }

    fn close(&self) {
        for end in &self.ends {
            _ = end.shutdown(Shutdown::Both);
        }
    }
}
