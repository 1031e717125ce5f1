//! `tenon up`

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use console::style;
use tenon_controller::manifest;
use tenon_e2e::cloud::with_queue;
use tenon_e2e::harness::{CONTROLLER_NAMESPACE, Environment, ReplicaState};
use tenon_e2e::local::{Sandbox, binaries};
use tenon_e2e::objects::Objects;
use tenon_e2e::scenario::{Manifest, Scenario};
use tenon_e2e::words::count;
use tenon_provider_fake::{FakeCloud, Fault, Profile, World};
use tokio::time::sleep;

use super::chaos::{own_controller, parse_setting};
use super::live::{self, Live};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Manifests to apply: files, folders, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "PATH")]
    files: Vec<PathBuf>,
    /// Where to write `kubeconfig` and then `env` once ready [default: a temporary folder]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Leave the controller out, to run your own
    #[arg(long)]
    no_controller: bool,
    /// A setting for the controller, by its variable's name
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = parse_setting, conflicts_with = "no_controller")]
    settings: Vec<(String, String)>,
    /// What exists in the fake cloud [default: whatever the manifests select]
    #[arg(long, value_name = "FILE")]
    world: Option<PathBuf>,
    /// Faults to start once the sandbox is ready
    #[arg(long, value_name = "FILE")]
    faults: Option<PathBuf>,
    /// `aws` adds AWS's rate limits, quotas, boot times and lag; `production` also uneven boots and slow pods
    #[arg(long, default_value = "instant")]
    profile: Profile,
    /// Seeds the fake cloud's random choices
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    super::cloud::show_warnings();
    let manifests =
        manifest::read(&args.files)?.into_iter().map(|read| Manifest::Object(read.value)).collect();
    let world = args.world.as_ref().map(World::load).transpose()?;
    let scenario = Scenario { manifests, world, profile: args.profile, ..Scenario::default() };
    let faults = args.faults.as_ref().map(Fault::load_all).transpose()?.unwrap_or_default();
    let handover = args.dir.as_deref().map(Handover::claim).transpose()?;

    let interrupt = live::on_signal()?;
    let serve = async {
        binaries::fetch_control_plane().await?;
        let kubectl = find_kubectl().await;
        let spinner = Live::new("starting Kubernetes and the fake AWS", false, interrupt.clone());
        let sandbox = Sandbox::start(own_controller()?, &scenario, args.seed).await?;
        let notes = Objects::new(sandbox.client(), sandbox.crds()).apply(&scenario.all_objects()).await?;
        let cloud = sandbox.fake_cloud().context("the sandbox has no fake cloud")?;
        if !args.no_controller {
            sandbox
                .start_controller(&with_queue(&cloud.world(), args.settings.iter().cloned().collect()))
                .await?;
            await_controller(&sandbox).await?;
        }
        for fault in faults {
            cloud.inject(fault)?;
        }
        drop(spinner);
        notes.iter().for_each(live::note);

        let handover =
            handover.map_or_else(|| Handover::claim(&sandbox.cluster().folder().join("up")), Ok)?;
        handover.write(&sandbox, cloud, kubectl.as_deref())?;
        greet(&sandbox, cloud, &handover.folder.join("env"), args.no_controller)?;
        follow(&sandbox, cloud).await
    };
    interrupt.run_until_cancelled(serve).await.transpose()?;
    Ok(ExitCode::SUCCESS)
}

/// The pinned kubectl's folder, for users who have none.
async fn find_kubectl() -> Option<PathBuf> {
    which::which("kubectl").err()?;
    let found = binaries::find("kubectl").await;
    let found = found.inspect_err(|error| live::note(format_args!("{error:#}"))).ok()?;
    found.parent().map(Path::to_owned)
}

/// Gives up quietly after a while: a world may deny the controller what it needs, on purpose.
async fn await_controller(sandbox: &Sandbox) -> Result<()> {
    let mut problem = String::new();
    for _ in 0..300 {
        let replica = check(sandbox).await?.context("the controller has not started")?;
        match sandbox.probe(&replica, "/readyz").await {
            Ok(reply) if reply.status == 200 => return Ok(()),
            Ok(reply) => problem = reply.body,
            Err(error) => problem = format!("{error:#}"),
        }
        sleep(Duration::from_millis(200)).await;
    }
    live::note(format_args!("the controller is not ready: {}", problem.trim()));
    Ok(())
}

/// The controller's name, if it was started. Fails if it or the control plane has ended.
async fn check(sandbox: &Sandbox) -> Result<Option<String>> {
    let Some(replica) = sandbox.replicas().await?.pop() else { return Ok(None) };
    if replica.state == ReplicaState::Exited {
        let log = sandbox.take_logs().await?;
        bail!("the controller ended:\n{}", log[log.len().saturating_sub(10)..].join("\n"));
    }
    Ok(Some(replica.name))
}

fn greet(sandbox: &Sandbox, cloud: &FakeCloud, env: &Path, no_controller: bool) -> Result<()> {
    let log = sandbox.controller_log().filter(|_| !no_controller);
    println!("{} The sandbox is ready. Ctrl-C ends it.\n", style("✓").green());
    println!("  Kubernetes  {}", sandbox.cluster().server());
    println!("  Fake AWS    {} (faults: POST /_fake/faults)", cloud.endpoint());
    println!("  Live page   {}/_fake/", cloud.endpoint());
    if let Some(dns) = cloud.dns_address() {
        println!("  Fake DNS    {dns}");
    }
    println!(
        "  Controller  {}",
        log.map_or("not started".to_owned(), |log| format!("logs to {}", log.display()))
    );
    if let Some(port) = sandbox.metrics_port().filter(|_| !no_controller) {
        println!("  Metrics     http://127.0.0.1:{port}/metrics");
    }
    println!("\nIn another terminal:\n\n  . {}\n  kubectl get nodeclaims\n", quote(&env.to_string_lossy())?);
    Ok(())
}

/// Tells of launches and terminations, until something ends that should not.
async fn follow(sandbox: &Sandbox, cloud: &FakeCloud) -> Result<()> {
    let (mut launched, mut ended) = (0, 0);
    loop {
        check(sandbox).await?;
        let instances = cloud.instances();
        let live = instances.iter().filter(|instance| instance.is_live()).count();
        let mut news = Vec::new();
        if let Some(new) = instances.get(launched..).filter(|new| !new.is_empty()) {
            news.push(live::launches(new.iter().map(|instance| (&instance.instance_type, &instance.zone))));
        }
        if instances.len() - live > ended {
            news.push(format!("terminated {}", count(instances.len() - live - ended, "instance")));
        }
        if !news.is_empty() {
            let total =
                format!("{}, estimated ${:.2} an hour", count(live, "instance"), cloud.cost_per_hour());
            let time = jiff::Zoned::now().strftime("%T").to_string();
            // A closed pipe is no reason to end the sandbox.
            let _ = writeln!(
                std::io::stdout(),
                "{}  {}  {}",
                style(time).dim(),
                news.join("; "),
                style(total).cyan()
            );
        }
        (launched, ended) = (instances.len(), instances.len() - live);
        sleep(Duration::from_secs(1)).await;
    }
}

/// The folder with the files that lead other programs to the sandbox. They are removed with it.
struct Handover {
    folder: PathBuf,
    _lock: File,
}

impl Handover {
    /// Each file, with something that only ours contains.
    const FILES: [(&str, &str); 2] =
        [("env", "export AWS_SECRET_ACCESS_KEY=fake\n"), ("kubeconfig", r#""current-context":"tenon""#)];

    /// Removes what a killed sandbox left there, and refuses to overwrite anything else.
    fn claim(folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
        let lock = File::open(folder)?;
        ensure!(lock.try_lock().is_ok(), "another `tenon up` is using {}", folder.display());
        for (name, sign) in Self::FILES {
            let path = folder.join(name);
            let ours = !path.exists() || fs::read_to_string(&path).is_ok_and(|text| text.contains(sign));
            ensure!(ours, "{} exists and `tenon up` did not write it; choose another --dir", path.display());
        }
        let handover = Self { folder: std::path::absolute(folder)?, _lock: lock };
        handover.clear();
        Ok(handover)
    }

    fn write(&self, sandbox: &Sandbox, cloud: &FakeCloud, kubectl: Option<&Path>) -> Result<()> {
        let kubeconfig = self.folder.join("kubeconfig").to_string_lossy().into_owned();
        let mut variables = vec![("KUBECONFIG", kubeconfig), ("CLUSTER_NAME", cloud.world().cluster.name)];
        variables.push(("SYSTEM_NAMESPACE", CONTROLLER_NAMESPACE.to_owned()));
        variables.extend(cloud.env());
        let mut env = String::new();
        for (name, value) in variables {
            env += &format!("export {name}={}\n", quote(&value)?);
        }
        if let Some(folder) = kubectl {
            env += &format!("export PATH=\"$PATH\":{}\n", quote(&folder.to_string_lossy())?);
        }
        // Each appears whole, and only its owner can read it.
        for (name, content) in
            [("kubeconfig", fs::read_to_string(sandbox.cluster().kubeconfig())?), ("env", env)]
        {
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(content.as_bytes())?;
            file.persist(self.folder.join(name))?;
        }
        Ok(())
    }

    fn clear(&self) {
        for (name, _) in Self::FILES {
            let _ = fs::remove_file(self.folder.join(name));
        }
    }
}

impl Drop for Handover {
    fn drop(&mut self) {
        self.clear();
    }
}

fn quote(text: &str) -> Result<String> {
    Ok(shlex::try_quote(text)?.into_owned())
}
