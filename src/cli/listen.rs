//! The addresses that `berth run` listens on.

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::str::FromStr;

use socket2::{Domain, Socket, Type};

const BACKLOG: i32 = 1024;

#[derive(Clone, Copy)]
pub enum Address {
    /// This port on every IPv6 and IPv4 address, written `:8080`.
    Everywhere(u16),
    Exact(SocketAddr),
}

impl Address {
    pub fn is_loopback(self) -> bool {
        matches!(self, Self::Exact(address) if address.ip().to_canonical().is_loopback())
    }

    /// Where another process on this machine reaches a listener on this address.
    pub fn local_ip(self) -> IpAddr {
        match self {
            Self::Exact(address) if !address.ip().is_unspecified() => address.ip(),
            Self::Exact(SocketAddr::V6(_)) => Ipv6Addr::LOCALHOST.into(),
            _ => Ipv4Addr::LOCALHOST.into(),
        }
    }

    /// The listener is non-blocking, as tokio needs.
    pub fn listen(self) -> io::Result<TcpListener> {
        let listener = match self {
            Self::Everywhere(port) => or_ipv4(dual_stack(port), port),
            Self::Exact(address) => TcpListener::bind(address),
        }?;
        listener.set_nonblocking(true)?;
        Ok(listener)
    }
}

fn dual_stack(port: u16) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::IPV6, Type::STREAM, None)?;
    // Otherwise net.ipv6.bindv6only decides whether IPv4 is served.
    socket.set_only_v6(false)?;
    socket.set_reuse_address(true)?;
    socket.bind(&SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)).into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

/// Falls back on IPv4 where the kernel has no IPv6. A port that is in use stays an error.
fn or_ipv4(dual_stack: io::Result<TcpListener>, port: u16) -> io::Result<TcpListener> {
    match dual_stack {
        Err(error) if error.kind() != ErrorKind::AddrInUse => {
            tracing::info!("cannot listen on IPv6 ({error}); using IPv4 only");
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, port))
        }
        outcome => outcome,
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let address = match text.strip_prefix(':') {
            Some(port) => port.parse().ok().map(Self::Everywhere),
            None => text.parse().ok().map(Self::Exact),
        };
        address.ok_or("write it like :8080, 127.0.0.1:8080 or [::1]:8080")
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Everywhere(port) => write!(f, ":{port}"),
            Self::Exact(address) => address.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernel_without_ipv6_gets_ipv4_and_a_port_in_use_is_an_error() {
        let listener = or_ipv4(Err(ErrorKind::Unsupported.into()), 0).unwrap();
        assert_eq!(listener.local_addr().unwrap().ip(), Ipv4Addr::UNSPECIFIED);
        assert!(or_ipv4(Err(ErrorKind::AddrInUse.into()), 0).is_err());
    }

    #[test]
    fn wildcard_is_reached_on_the_loopback_of_its_own_family() {
        for (address, ip) in [
            (":1", "127.0.0.1"),
            ("0.0.0.0:1", "127.0.0.1"),
            ("[::]:1", "::1"),
            ("[2001:db8::7]:1", "2001:db8::7"),
        ] {
            assert_eq!(address.parse::<Address>().unwrap().local_ip().to_string(), ip);
        }
    }
}
