//! The fake cloud in a program of its own, which builds without the AWS SDK.
//!
//! `cargo run -p tenon-provider-fake --example serve -- --listen=127.0.0.1:4566`

use tenon_provider_fake::{FakeCloud, Listen};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut listen = Listen::default();
    if let Some(argument) = std::env::args().nth(1) {
        listen.http =
            argument.strip_prefix("--listen=").ok_or("usage: serve [--listen=ADDR:PORT]")?.parse()?;
    }
    let cloud = FakeCloud::builder().listen(listen).start().await?;
    println!("{}", cloud.endpoint());
    Ok(tokio::signal::ctrl_c().await?)
}
