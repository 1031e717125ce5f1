//! `tenon doctor`: what is wrong with an installation.

use std::process::ExitCode;

use console::style;
use tenon_controller::doctor::{Examination, Finding, Status};
use tenon_provider_api::CloudProvider;
use tenon_provider_aws::AwsProvider;

#[derive(clap::Args)]
#[command(
    after_help = "It changes nothing, and takes the controller's own flags and variables. It tries the cloud if \
                  CLUSTER_NAME is set, as it is in the controller's pod. Exits with 1 if a check fails.",
    mut_arg("cluster_name", |name| name.required(false).default_value("").hide_default_value(true))
)]
pub struct Args {
    /// Print the findings as JSON
    #[arg(short, long, value_parser = ["json"], value_name = "FORMAT")]
    output: Option<String>,
    #[command(flatten)]
    controller: tenon_controller::Options,
    #[command(flatten)]
    aws: tenon_provider_aws::Options,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let provider =
        if args.aws.cluster_name.is_empty() { None } else { Some(AwsProvider::new(args.aws).await) };
    let config = kube::Config::infer().await.map_err(|error| error.to_string());
    let client = config.and_then(|mut config| {
        config.default_retry = false;
        kube::Client::try_from(config).map(tenon_controller::patient).map_err(|error| error.to_string())
    });
    let examination = Examination {
        client,
        options: &args.controller,
        info: &tenon_provider_aws::info(),
        provider: provider
            .as_ref()
            .map(|made| made.as_ref().map(|aws| aws as &dyn CloudProvider).map_err(Clone::clone)),
        rules: include_str!("../../deploy/charts/tenon/files/rbac.yaml"),
    };
    let findings = examination.run().await;
    match args.output {
        Some(_) => println!("{}", serde_json::to_string_pretty(&findings)?),
        None => findings.iter().for_each(print),
    }
    let failed = findings.iter().any(|finding| finding.status == Status::Failed);
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn print(finding: &Finding) {
    let status = match finding.status {
        Status::Ok => style("ok").green(),
        Status::Skipped => style("skipped").dim(),
        Status::Warning => style("warning").yellow(),
        Status::Failed => style("FAILED").red().bold(),
    };
    println!("{status:<8} {:<13} {}", finding.check.name(), finding.message);
    if let Some(advice) = &finding.advice {
        println!("{:<22} {advice}", "");
    }
}
