//! The `muster` command. Each file is one group of commands, which only parses and prints.

mod acl;
mod agent;
mod config;
mod daemon;
mod dev;
mod dns;
mod doctor;
mod document;
mod events;
mod exit;
mod flags;
mod folder;
mod identity;
mod initializer;
mod input;
mod instance_tables;
mod kv;
mod lock;
mod module;
mod namespace;
mod node;
mod output;
mod peer;
mod pool;
mod remote;
mod server;
mod server_file;
mod service;
mod session;
mod signals;
mod snapshot;
mod status;
mod tls;
mod values;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use remote::Group;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A replicated registry of where each service is, and which uid and gid it runs as.
#[derive(Parser)]
#[command(version, after_help = exit::HELP, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start a cluster on this machine, to try muster
    #[command(after_help = "Example: muster dev --servers 5 --data-dir trial")]
    Dev(dev::Args),
    /// Run one server of a cluster
    Server(Box<server::Args>),
    /// Register this host and its services, and check their health
    Agent(Box<agent::Args>),
    /// Show the servers, the leader, versions and lag
    #[command(after_help = "Example: muster status --watch")]
    Status(Group<status::Args>),
    /// Check the cluster, and say what to do about each finding
    #[command(
        after_help = "It exits with 4 if it finds a problem, and with 0 if it finds only warnings.

Example: muster doctor"
    )]
    Doctor(Group<doctor::Args>),
    /// Register, find and delete service instances
    Service(Group<service::Args>),
    /// Follow changes to instances, nodes, identities, keys and sessions
    Events(Group<events::Args>),
    /// Give names their uid and gid
    Identity(Group<identity::Args>),
    /// Manage the ranges that uids come from
    Pool(Group<pool::Args>),
    /// Keep a little shared configuration in keys
    Kv(Group<kv::Args>),
    /// Run a command while holding a lock
    Lock(Group<lock::Args>),
    #[command(hide = true)]
    LockGuard,
    /// Manage the sessions that hold locks
    Session(Group<session::Args>),
    /// Say what runs on which node, as its own identity
    Module(Group<module::Args>),
    /// Let muster keep the rights on the folders that modules share
    Folder(Group<folder::Args>),
    /// Hold new instances and modules back until controllers have acted
    Initializer(Group<initializer::Args>),
    /// Manage the namespaces that services live in
    Namespace(Group<namespace::Args>),
    /// Manage the machines that own instances
    Node(Group<node::Args>),
    /// Remove a server, or move the leadership
    Peer(Group<peer::Args>),
    /// Save, check and restore backups
    Snapshot(Group<snapshot::Args>),
    /// Manage tokens, roles and policies
    Acl(Group<acl::Args>),
    /// Make certificates
    #[command(subcommand)]
    Tls(tls::Command),
    /// Check a server's or an agent's configuration
    #[command(subcommand)]
    Config(config::Command),
    /// Print a script that completes muster's commands in a shell
    #[command(
        after_help = "Example: muster completions bash > ~/.local/share/bash-completion/completions/muster"
    )]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    exit::report(parse().and_then(|command| {
        let runtime = match command {
            Command::Agent(_) | Command::Lock(_) | Command::LockGuard => {
                tokio::runtime::Builder::new_current_thread().enable_all().build()
            }
            // Raft's: its tasks take turns, and a second worker only adds wake-ups. Callers have their own.
            Command::Server(_) => {
                tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()
            }
            _ => tokio::runtime::Runtime::new(),
        }?;
        let result = runtime.block_on(run(command));
        // Dropping it would wait for a thread on a failed disk, and after any other shutdown a thread
        // that still works would panic at its next timer.
        std::mem::forget(runtime);
        result
    }))
}

fn parse() -> anyhow::Result<Command> {
    let matches = server_file::with_defaults(Cli::command())?.get_matches();
    Ok(Cli::from_arg_matches(&matches)?.command)
}

async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Dev(args) => dev::run(args).await,
        Command::Server(args) => server::run(*args).await,
        Command::Agent(args) => agent::run(*args).await,
        Command::Events(group) => group.run(events::run).await,
        Command::Acl(group) => group.run(acl::run).await,
        Command::Tls(command) => tls::run(command),
        Command::Config(command) => config::run(command, Cli::command()),
        Command::Completions { shell } => {
            // The generator would panic on a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "muster", &mut script);
            Ok(output::print(&String::from_utf8_lossy(&script))?)
        }
        Command::Status(group) => group.run(status::run).await,
        Command::Doctor(group) => group.run(doctor::run).await,
        Command::Service(group) => group.run(service::run).await,
        Command::Identity(group) => group.run(identity::run).await,
        Command::Pool(group) => group.run(pool::run).await,
        Command::Kv(group) => group.run(kv::run).await,
        Command::Lock(group) => group.run(lock::run).await,
        Command::LockGuard => lock::run_guard().await,
        Command::Session(group) => group.run(session::run).await,
        Command::Module(group) => group.run(module::run).await,
        Command::Folder(group) => group.run(folder::run).await,
        Command::Initializer(group) => group.run(initializer::run).await,
        Command::Namespace(group) => group.run(namespace::run).await,
        Command::Node(group) => group.run(node::run).await,
        Command::Peer(group) => group.run(peer::run).await,
        Command::Snapshot(group) => group.run(snapshot::run).await,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each command that has no commands of its own, by its whole name.
    fn leaves(command: &clap::Command, name: &str) -> Vec<(String, String)> {
        let inner = command
            .get_subcommands()
            .filter(|own| !own.is_hide_set())
            .flat_map(|own| leaves(own, &format!("{name} {}", own.get_name())));
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        if command.has_subcommands() { inner.collect() } else { vec![(name.into(), help)] }
    }

    #[test]
    fn every_command_has_an_example_that_it_accepts() {
        for (name, help) in leaves(&Cli::command(), "muster") {
            let examples = help
                .split_once("Example")
                .unwrap_or_else(|| panic!("{name} has none"))
                .1
                .replace("\\\n", " ");
            let line =
                &examples[examples.find(&name).unwrap_or_else(|| panic!("{name}: {help}"))..];
            let words = shlex::split(line.lines().next().unwrap()).unwrap();
            let words = words.into_iter().take_while(|word| !word.starts_with(['>', '|']));
            Cli::try_parse_from(words).unwrap_or_else(|error| panic!("{name}: {error}"));
        }
    }
}
