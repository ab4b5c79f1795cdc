//! A network between waybill and a database that can be cut, stalled or silenced.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, RwLock, RwLockWriteGuard};

use super::Shop;

pub struct Relay {
    port: u16,
    server_port: u16,
    links: Arc<Mutex<Vec<Arc<Link>>>>,
    stall_lock: Arc<RwLock<()>>,
}

struct Link {
    ends: [TcpStream; 2],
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
        let (links, stall_lock) = (relay.links.clone(), relay.stall_lock.clone());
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
                    let (link, stall_lock) = (link.clone(), stall_lock.clone());
                    std::thread::spawn(move || link.forward(from, &stall_lock));
                }
            }
        });
        relay
    }

    /// For `--set`.
    pub fn variable(&self, shop: &Shop) -> String {
        self.divert(&format!("DATABASE_URL={}", shop.url))
    }

    /// The URL, with this in its server's place.
    pub fn divert(&self, url: &str) -> String {
        url.replace(&format!(":{}", self.server_port), &format!(":{}", self.port))
    }

    pub fn cut(&self) {
        self.links.lock().unwrap().drain(..).for_each(|link| link.close());
    }

    /// Nothing passes until this is dropped.
    pub fn stall(&self) -> RwLockWriteGuard<'_, ()> {
        self.stall_lock.write().unwrap()
    }

    /// Nothing more passes on the replication connections that are open now, not even their end.
    pub fn silence_streams(&self) {
        for link in self.links.lock().unwrap().iter() {
            link.is_silent.store(link.is_stream.load(Ordering::Relaxed), Ordering::Relaxed);
        }
    }
}

impl Link {
    fn forward(&self, from: usize, stall_lock: &RwLock<()>) -> io::Result<()> {
        let (mut source, mut target, mut buffer) =
            (&self.ends[from], &self.ends[1 - from], vec![0; 1 << 16]);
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
        self.ends.iter().for_each(|end| _ = end.shutdown(Shutdown::Both));
    }
}
