//! `tenon explain`: why a pod of a live cluster waits, or why a node stays.

use std::process::ExitCode;

use anyhow::{Context, Result};
use console::style;
use jiff::{SignedDuration, Timestamp};
use kube::config::KubeConfigOptions;
use tenon_controller::offline::report::Explanation;
use tenon_controller::offline::{Input, Subject, live};

use super::offline::{Common, Format, Page, Reading, finish, json};

#[derive(clap::Args)]
#[command(after_help = "Reads the cluster that KUBECONFIG names, and changes nothing.")]
pub struct Args {
    /// pod/NAME, pod/NAMESPACE/NAME or node/NAME
    object: String,
    /// The pod's namespace [default: the context's]
    #[arg(short, long)]
    namespace: Option<String>,
    /// The kubeconfig's context [default: the current one]
    #[arg(long)]
    context: Option<String>,
    #[command(flatten)]
    common: Common,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let Common { output, account } = args.common;
    let answer = async {
        let subject = Subject::parse(&args.object)?;
        let config =
            kube::Config::from_kubeconfig(&KubeConfigOptions { context: args.context, ..Default::default() })
                .await;
        let mut config = config.context("cannot read a kubeconfig; set KUBECONFIG")?;
        config.default_retry = false;
        let subject = subject.in_namespace(args.namespace.as_ref().unwrap_or(&config.default_namespace));
        let server = config.cluster_url.clone();
        let client = tenon_controller::patient(config.try_into()?);

        let info = tenon_provider_aws::info();
        let mut reading = Reading::new(Input::from_cluster(info.clone(), &account.settings));
        let sighting = live::read(&client, &info, &subject, &mut |manifest| reading.add(manifest)).await;
        let sighting = sighting.with_context(|| format!("in the cluster at {server}"))?;
        let explanation = account.model(reading).await?.explain(&subject, sighting);
        let text = if output == Format::Json { json(&explanation)? } else { render(&explanation) };
        Ok((text, ExitCode::SUCCESS))
    };
    finish(answer.await)
}

fn render(explanation: &Explanation) -> String {
    let Explanation { object, reason, message, details, events, notes } = explanation;
    let mut page = Page::default();
    page.say(format!("{}: {reason}\n{message}", style(object).bold()));
    if !details.is_empty() {
        let width = details.iter().map(|detail| detail.about.chars().count()).max().unwrap_or(0);
        let lines = details.iter().map(|detail| {
            format!("  {}  {}", style(format!("{:width$}", detail.about)).dim(), detail.message)
        });
        page.say(lines.collect::<Vec<_>>().join("\n"));
    }
    if !events.is_empty() {
        let age = |time| {
            let seconds = Timestamp::now().duration_since(time).as_secs().max(0);
            format!(
                "{:#}",
                SignedDuration::from_secs(if seconds < 600 { seconds } else { seconds - seconds % 60 })
            )
        };
        let rows = events.iter().map(|event| {
            vec![age(event.time), event.source.clone(), event.reason.clone(), event.message.clone()]
        });
        page.table(&[">AGO", "FROM", "EVENT", "MESSAGE"], rows);
    }
    page.notes(notes);
    page.text()
}
