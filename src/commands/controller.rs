use std::process::ExitCode;

use tenon_provider_aws::AwsProvider;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    core: tenon_controller::Options,
    #[command(flatten)]
    aws: tenon_provider_aws::Options,
}

pub async fn run(Args { core, mut aws }: Args) -> anyhow::Result<ExitCode> {
    aws.reserved_capacity = core.feature_gates.reserved_capacity;
    tenon_controller::run(core, AwsProvider::new(aws)).await?;
    Ok(ExitCode::SUCCESS)
}
