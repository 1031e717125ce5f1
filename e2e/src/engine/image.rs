//! Images made from programs on this machine, with nothing pulled and nothing compiled.

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use tokio::process::Command;

use super::{Engine, run};

/// Where containers get `tenon` from. It must have the fake cloud in it.
#[derive(Clone, Debug)]
pub enum Harness {
    /// A Linux executable, which is packed into an image along with the libraries that it loads here.
    Program(PathBuf),
    /// An image that the engine has, built from the `harness` target of `deploy/Dockerfile`.
    Image(String),
}

#[derive(Clone, Debug)]
pub(crate) struct Image {
    pub repository: String,
    pub tag: String,
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.repository, self.tag)
    }
}

impl Harness {
    /// An image whose entry point is `tenon`.
    pub(crate) async fn image(&self, engine: Engine) -> Result<Image> {
        match self {
            Self::Program(path) => pack(engine, "tenon-harness", None, &[("tenon", path.clone())]).await,
            Self::Image(name) => {
                let (repository, tag) = name
                    .rsplit_once(':')
                    .filter(|(repository, tag)| !tag.contains('/') && !repository.contains('@'))
                    .with_context(|| format!("write the image `{name}` as REPOSITORY:TAG"))?;
                ensure!(exists(engine, name).await, "{engine} has no image {name}; build or pull it first");
                Ok(Image { repository: repository.to_owned(), tag: tag.to_owned() })
            }
        }
    }

    /// An image that has these Linux programs in `/usr/local/bin`.
    pub(crate) async fn image_with(
        &self,
        engine: Engine,
        name: &str,
        programs: &[(&str, PathBuf)],
    ) -> Result<Image> {
        let base = match self {
            Self::Program(_) => None,
            Self::Image(name) => Some(name.as_str()),
        };
        pack(engine, name, base, programs).await
    }
}

async fn exists(engine: Engine, image: &str) -> bool {
    run(engine.command().args(["image", "inspect", "--", image])).await.is_ok()
}

/// Builds the image unless it is there, and removes its older builds. The first program is its entry point.
async fn pack(engine: Engine, name: &str, base: Option<&str>, programs: &[(&str, PathBuf)]) -> Result<Image> {
    ensure!(
        base.is_some() || cfg!(target_os = "linux"),
        "this `tenon` cannot run in a container; build the `harness` target of deploy/Dockerfile and name it with --image"
    );
    let mut identity = Sha256::new_with_prefix(base.unwrap_or_default());
    for (_, path) in programs {
        let file = fs::metadata(path).with_context(|| format!("cannot read {}", path.display()))?;
        identity.update(format!("{path:?} {} {:?}", file.len(), file.modified()?));
    }
    let packed =
        Image { repository: format!("localhost/{name}"), tag: hex::encode(&identity.finalize()[..6]) };
    let image = packed.to_string();
    if exists(engine, &image).await {
        return Ok(packed);
    }

    eprintln!("building the image {image}");
    let context = tempfile::tempdir()?;
    let root = context.path().join("root");
    for (name, path) in programs {
        copy(path, &root.join("usr/local/bin").join(name))?;
        if base.is_none() {
            for library in libraries(path).await? {
                copy(&library, &root.join(library.strip_prefix("/")?))?;
            }
        }
    }
    if base.is_none() {
        // TLS clients refuse to start with no authority. With this one they trust no real server.
        let nobody = rcgen::generate_simple_self_signed(["nobody.invalid".to_owned()])?;
        fs::create_dir_all(root.join("etc/ssl/certs"))?;
        fs::write(root.join("etc/ssl/certs/ca-certificates.crt"), nobody.cert.pem())?;
    }
    // Whatever the umask, the containers' users must be able to read it all.
    run(Command::new("chmod").args(["-R", "a+rX"]).arg(&root)).await?;
    let (entry_point, _) = programs.first().context("an image needs a program")?;
    let recipe = format!(
        "FROM {}\nCOPY root/ /\nENV PATH=/usr/local/bin\nENTRYPOINT [\"{entry_point}\"]\n",
        base.unwrap_or("scratch")
    );
    fs::write(context.path().join("Dockerfile"), recipe)?;
    run(engine.command().args(["build", "--tag", &image]).arg(context.path())).await?;

    let listing = ["image", "ls", "--format={{.Repository}}:{{.Tag}}", &packed.repository];
    for older in run(engine.command().args(listing)).await?.lines().filter(|other| *other != image) {
        // One that a container still uses stays.
        let _ = run(engine.command().args(["image", "rm", older])).await;
    }
    Ok(packed)
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    if !to.exists() {
        fs::create_dir_all(to.parent().context("a file has a folder")?)?;
        fs::copy(from, to).with_context(|| format!("cannot copy {}", from.display()))?;
    }
    Ok(())
}

/// The loader and shared libraries of a program. The shell's are added, because `ldd` leaves out the loader
/// of a Go program that needs nothing else.
async fn libraries(program: &Path) -> Result<Vec<PathBuf>> {
    let listing =
        Command::new("ldd").arg(program).arg("/bin/sh").output().await.context("cannot start ldd")?.stdout;
    let listing = String::from_utf8_lossy(&listing);
    let headings_left_out = listing.lines().filter(|line| line.starts_with('\t'));
    Ok(headings_left_out
        .flat_map(str::split_whitespace)
        .filter(|word| word.starts_with('/'))
        .map(PathBuf::from)
        .collect())
}
