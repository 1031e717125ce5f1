use clap::Parser;
use tenon_provider_api::faults::Faulty;
use tenon_provider_inventory::Inventory;

/// A node autoscaler for a fixed inventory of machines.
#[derive(Parser)]
struct Cli {
    /// The file of machines and commands
    #[arg(long, env)]
    inventory: std::path::PathBuf,
    #[command(flatten)]
    core: tenon_controller::Options,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let cli = Cli::parse();
    let provider = Faulty::from_env(Inventory::open(&cli.inventory)?);
    Ok(tenon_controller::run(cli.core, async { Ok(provider) }).await?)
}
