//! A temporary folder and the processes that run in it.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

/// Its input closes when this process ends, even by SIGKILL. The servers die first, because they make files anew.
const WATCHDOG: &str = r#"read -r _; kill -s KILL -- "-$1"; rm -rf -- "$0" || { sleep 1; rm -rf -- "$0"; }"#;

pub struct Sandbox {
    /// Does nothing but give the other processes a group to join.
    leader: Child,
    watchdog: Child,
    folder: TempDir,
}

impl Sandbox {
    pub fn new() -> Result<Self> {
        let folder = TempDir::with_prefix("joiner-").context("cannot make a temporary folder")?;
        let start = |command: &mut Command| {
            command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn()
        };
        let leader = start(&mut Command::new("cat"))?;
        let watchdog =
            start(Command::new("sh").args(["-c", WATCHDOG]).arg(folder.path()).arg(leader.id().to_string()))?;
        Ok(Self { leader, watchdog, folder })
    }

    /// The process group that is killed when the sandbox goes.
    pub fn group(&self) -> i32 {
        self.leader.id().cast_signed()
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Starts the command in the sandbox's process group, with its output in `NAME.log`.
    pub fn spawn(&self, name: &str, command: &mut Command) -> Result<Process> {
        let log = self.path().join(format!("{name}.log"));
        let output = File::options().create(true).append(true).open(&log)?;
        command.current_dir(self.path()).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let child = command.process_group(self.group()).spawn();
        let child = child.with_context(|| format!("cannot start {}", command.get_program().display()))?;
        Ok(Process { name: name.into(), child, log })
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.watchdog.wait();
        let _ = self.leader.wait();
    }
}

pub struct Process {
    name: String,
    child: Child,
    pub log: PathBuf,
}

impl Process {
    /// Fails, with the end of its log, if the process has ended.
    pub fn check(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            Some(status) => bail!("{} has ended ({status}). Its last lines:\n{}", self.name, self.log_tail(15)),
            None => Ok(()),
        }
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        self.check()?;
        Ok(kill(Pid::from_raw(self.child.id().cast_signed()), signal)?)
    }

    pub fn exit_status(&mut self) -> Result<Option<std::process::ExitStatus>> {
        Ok(self.child.try_wait()?)
    }

    pub fn log_tail(&self, count: usize) -> String {
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(count)..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Free ports, from below the range that the kernel hands to outgoing connections. A server takes a while to bind its
/// port, so they are dealt in order, and no two tests get the same.
pub fn free_ports<const N: usize>() -> Result<[u16; N]> {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| AtomicU16::new(rand::random_range(20_000..31_000)));
    let candidates = (0..1000).map(|_| NEXT.fetch_add(1, Ordering::Relaxed));
    let free = candidates.filter(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok());
    free.take(N).collect::<Vec<_>>().try_into().ok().context("no free port on loopback")
}
