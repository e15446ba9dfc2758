//! A TCP relay that lengthens every round trip, as the distance between two zones does.
//!
//! It is a delay line: bytes are stamped when they arrive and sent on when they are due, so data
//! that is sent without waiting for an answer is delayed once, and bandwidth is not limited. The
//! whole delay is put on the answers, which a client cannot tell from half of it in each direction,
//! and which takes half the timers. Threads sleep for it, since tokio's timer counts milliseconds.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

const BUFFER_BYTES: usize = 256 * 1024;

/// Far more reads than fit in one delay. The bound only lets a slow client slow its server.
const READS_IN_FLIGHT: usize = 1024;

/// Relays to a port of this host until the program ends, and returns the port that it listens on.
pub fn start(server_port: u16, delay: Duration) -> io::Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let port = listener.local_addr()?.port();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            thread::spawn(move || relay(&client, server_port, delay));
        }
    });
    Ok(port)
}

fn relay(client: &TcpStream, server_port: u16, delay: Duration) -> io::Result<()> {
    let mut server = &TcpStream::connect((Ipv4Addr::LOCALHOST, server_port))?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (arrived, in_flight) = sync_channel(READS_IN_FLIGHT);
    thread::scope(|scope| {
        scope.spawn(move || {
            read_all(server, |bytes| {
                arrived.send((Instant::now() + delay, bytes.to_vec())).is_ok()
            });
        });
        scope.spawn(move || deliver(in_flight, client));
        read_all(client, |bytes| server.write_all(bytes).is_ok());
        server.shutdown(Shutdown::Write)
    })
}

/// Hands on what arrives, until the stream ends or `take` refuses.
fn read_all(mut stream: &TcpStream, mut take: impl FnMut(&[u8]) -> bool) {
    let mut buffer = vec![0; BUFFER_BYTES];
    while let Ok(length @ 1..) = stream.read(&mut buffer)
        && take(&buffer[..length])
    {}
}

fn deliver(in_flight: Receiver<(Instant, Vec<u8>)>, mut client: &TcpStream) {
    // By default Linux lets a sleep last 50 µs longer.
    let _ = nix::sys::prctl::set_timerslack(1);
    for (due, bytes) in in_flight {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        if client.write_all(&bytes).is_err() {
            break;
        }
    }
    let _ = client.shutdown(Shutdown::Both);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_bytes_and_the_end_of_the_stream_pass_both_ways() -> io::Result<()> {
        let server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let port = start(server.local_addr()?.port(), Duration::from_millis(1))?;
        thread::spawn(move || {
            let (stream, _) = server.accept()?;
            io::copy(&mut &stream, &mut &stream)
        });
        let sent: Vec<u8> = (0..=250).cycle().take(8 * BUFFER_BYTES).collect();
        let mut client = &TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        let (mut echoed, bytes) = (Vec::new(), sent.as_slice());
        thread::scope(|scope| {
            scope.spawn(move || client.write_all(bytes).and(client.shutdown(Shutdown::Write)));
            client.read_to_end(&mut echoed)
        })?;
        assert!(echoed == sent);
        Ok(())
    }
}
