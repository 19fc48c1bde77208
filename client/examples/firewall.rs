//! The controller of an initializer named `firewall`. It adds each new instance's address to a file
//! of allowed ones before anyone can find the instance, and refuses the ports of remote logins.
//!
//! ```sh
//! muster initializer apply firewall --kind service --turn-timeout 30s
//! cargo run -p muster-client --example firewall -- allowed.txt
//! ```

use std::convert::Infallible;
use std::io::{self, Write};
use std::path::Path;

use muster_client::{Client, Error, Instance, Verdict};

const REMOTE_LOGINS: [u32; 3] = [22, 23, 3389];

pub(crate) async fn guard(client: &Client, allowed: &Path) -> Result<Infallible, Error> {
    let judge = async |object: &muster_client::HeldObject| match &object.instance {
        Some(instance) if REMOTE_LOGINS.contains(&instance.port) => {
            Verdict::Failed(format!("port {} stays closed", instance.port))
        }
        Some(instance) => allow(instance, allowed).map_or_else(
            |error| {
                eprintln!("cannot write {}: {error}", allowed.display());
                Verdict::Later
            },
            |()| Verdict::Done,
        ),
        None => Verdict::Done,
    };
    client.control("firewall", judge).await
}

/// Does nothing the second time.
fn allow(instance: &Instance, allowed: &Path) -> io::Result<()> {
    let mut file = std::fs::File::options().read(true).append(true).create(true).open(allowed)?;
    let line = format!("{} {}", instance.address, instance.port);
    if !io::read_to_string(&file)?.lines().any(|known| known == line) {
        writeln!(file, "{line}")?;
    }
    file.sync_all()
}

#[cfg(not(test))]
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    use std::env::{args_os, var};

    let allowed = args_os().nth(1).ok_or("name the file of allowed addresses")?;
    let addresses = var("MUSTER_ADDR").unwrap_or("127.0.0.1:7647".into());
    let client = match var("MUSTER_TLS_CA") {
        Ok(ca) => Client::secure(addresses.split(','), &muster_client::Tls::new(ca)?),
        Err(_) => Client::new(addresses.split(',')),
    }?;
    let Err(error) =
        guard(&client.with_token(&var("MUSTER_TOKEN").unwrap_or_default()), allowed.as_ref()).await;
    Err(error.into())
}
