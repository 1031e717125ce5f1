//! Finding the control plane's programs, and fetching them the first time.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::StreamExt;
use indicatif::{ProgressBar, ProgressStyle};
use rattler_conda_types::{Channel, ChannelConfig, Subdir};
use rattler_package_streaming::{read, seek};
use sha2::{Digest, Sha256};

/// A conda-forge package, pinned to one build.
struct Package {
    platform: Subdir,
    file: &'static str,
    sha256: &'static str,
    programs: &'static [&'static str],
}

const PACKAGES: [Package; 3] = [
    Package {
        platform: Subdir::Linux64,
        file: "etcd-3.4.16-ha8f183a_0.tar.bz2",
        sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
        programs: &["etcd"],
    },
    Package {
        platform: Subdir::Linux64,
        file: "kubernetes-server-1.34.3-h6950dcc_0.conda",
        sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
        programs: &["kube-apiserver", "kube-scheduler", "kube-controller-manager"],
    },
    Package {
        platform: Subdir::Linux64,
        file: "kubernetes-client-1.34.3-h6950dcc_0.conda",
        sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
        programs: &["kubectl"],
    },
];

/// The programs that make a control plane.
pub const CONTROL_PLANE: [&str; 4] = ["etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager"];

/// Makes sure that all of [`CONTROL_PLANE`] is here, with a progress bar for what has to be fetched.
pub async fn fetch_control_plane() -> Result<()> {
    for program in CONTROL_PLANE {
        find(program).await?;
    }
    Ok(())
}

/// One of [`CONTROL_PLANE`], or `kubectl`, to run on this machine.
///
/// It comes from `KUBEBUILDER_ASSETS` if that folder has it; otherwise it is the pinned build,
/// and on a platform with no pinned build the one on `PATH`.
pub async fn find(program: &str) -> Result<PathBuf> {
    let supplied = std::env::var_os("KUBEBUILDER_ASSETS").map(|folder| Path::new(&folder).join(program));
    if let Some(path) = supplied.filter(|path| path.is_file()) {
        return Ok(std::path::absolute(path)?);
    }
    let fetched = match Subdir::current() {
        Some(platform) => pinned(program, platform).await,
        None => Err(anyhow::anyhow!("conda-forge has no packages for this platform")),
    };
    fetched.or_else(|error| which::which(program).map_err(|_| error)).with_context(|| {
        format!("{program} is missing; put it on PATH or in the folder that KUBEBUILDER_ASSETS names")
    })
}

/// The pinned build for Linux on this machine's architecture, to put in a container image.
pub async fn for_linux(program: &str) -> Result<PathBuf> {
    pinned(program, if cfg!(target_arch = "aarch64") { Subdir::LinuxAarch64 } else { Subdir::Linux64 }).await
}

async fn pinned(program: &str, platform: Subdir) -> Result<PathBuf> {
    let Some(package) =
        PACKAGES.iter().find(|package| package.platform == platform && package.programs.contains(&program))
    else {
        bail!("no build of {program} is pinned for {platform}");
    };
    let cache = match std::env::var_os("TENON_CACHE_DIR") {
        Some(folder) => std::path::absolute(folder)?,
        None => dirs::cache_dir().context("there is no cache folder; set TENON_CACHE_DIR")?.join("tenon"),
    };
    let channel = std::env::var("TENON_CONDA_CHANNEL").unwrap_or_else(|_| "conda-forge".to_owned());
    Ok(package.install(&cache, &channel).await?.join(program))
}

impl Package {
    /// The folder with the package's programs. It appears whole or not at all.
    async fn install(&'static self, cache: &Path, channel: &str) -> Result<PathBuf> {
        let name = self.file.trim_end_matches(".conda").trim_end_matches(".tar.bz2");
        let parent = cache.join(self.platform.as_str());
        let folder = parent.join(name);
        let installed = || self.programs.iter().all(|program| folder.join(program).is_file());
        if installed() {
            return Ok(folder);
        }
        fs::create_dir_all(&parent).with_context(|| format!("cannot create {}", parent.display()))?;
        let lock = File::create(parent.join(format!("{name}.lock")))?;
        let _lock = tokio::task::spawn_blocking(move || lock.lock().map(|()| lock)).await??;
        if installed() {
            return Ok(folder);
        }

        let mut archive = tempfile::tempfile_in(&parent)?;
        self.download(channel, &mut archive).await.with_context(|| format!("cannot fetch {}", self.file))?;
        let staging = parent.join(format!("{name}.partial"));
        for leftover in [&staging, &folder].into_iter().filter(|path| path.exists()) {
            fs::remove_dir_all(leftover)?;
        }
        fs::create_dir(&staging)?;
        let staging = tokio::task::spawn_blocking(move || self.unpack(archive, &staging).map(|()| staging));
        fs::rename(staging.await?.with_context(|| format!("cannot unpack {}", self.file))?, &folder)?;
        Ok(folder)
    }

    async fn download(&self, channel: &str, archive: &mut File) -> Result<()> {
        let config = ChannelConfig::default_with_root_dir(PathBuf::new());
        let url = Channel::from_str(channel, &config)?.platform_url(self.platform).join(self.file)?;
        crate::install_crypto();
        let patience = Duration::from_secs(60);
        let client = reqwest::Client::builder().connect_timeout(patience).read_timeout(patience).build()?;
        let reply = client.get(url).send().await?.error_for_status()?;

        let style = ProgressStyle::with_template("fetching {msg} {bar:24} {bytes}/{total_bytes}")?;
        let bar =
            ProgressBar::new(reply.content_length().unwrap_or(0)).with_style(style).with_message(self.file);
        if bar.is_hidden() {
            eprintln!("fetching {}", self.file);
        }
        let mut hash = Sha256::new();
        let mut chunks = reply.bytes_stream();
        while let Some(chunk) = chunks.next().await.transpose()? {
            hash.update(&chunk);
            archive.write_all(&chunk)?;
            bar.inc(chunk.len() as u64);
        }
        bar.finish_and_clear();
        let found = hex::encode(hash.finalize());
        ensure!(found == self.sha256, "its SHA-256 is {found}, and not the pinned {}", self.sha256);
        Ok(archive.rewind()?)
    }

    fn unpack(&self, archive: File, folder: &Path) -> Result<()> {
        let archive = std::io::BufReader::new(archive);
        if self.file.ends_with(".conda") {
            self.keep_programs(seek::stream_conda_content(archive)?, folder)
        } else {
            self.keep_programs(read::stream_tar_bz2(archive), folder)
        }
    }

    fn keep_programs(&self, mut archive: tar::Archive<impl std::io::Read>, folder: &Path) -> Result<()> {
        let mut missing = self.programs.to_vec();
        for entry in archive.entries()? {
            let mut entry = entry?;
            let path = entry.path()?.into_owned();
            if let Some(index) = missing.iter().position(|program| path == Path::new("bin").join(program)) {
                entry.unpack(folder.join(missing.swap_remove(index)))?;
            }
            if missing.is_empty() {
                return Ok(());
            }
        }
        bail!("it does not hold {}", missing.join(" or "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_package_with_the_wrong_checksum_is_not_installed() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let channel = format!("http://{}/mirror", listener.local_addr().unwrap());
        let mirror = axum::Router::new().fallback(async || "not the pinned bytes");
        tokio::spawn(async { axum::serve(listener, mirror).await });

        let cache = tempfile::tempdir().unwrap();
        let error = PACKAGES[0].install(cache.path(), &channel).await.unwrap_err();

        assert!(format!("{error:#}").contains("not the pinned 0ecaf7fe"), "{error:#}");
        let left = fs::read_dir(cache.path().join("linux-64")).unwrap().flatten();
        assert_eq!(left.filter(|entry| entry.path().is_dir()).count(), 0);
    }
}
