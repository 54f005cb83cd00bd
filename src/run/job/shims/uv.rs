//! Runs a job's `uv` on the job's Pythons and at the cell's snapshot.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::call::Call;
use super::{pip, tools};
use crate::base::diagnostic::{Error, Result};
use crate::base::host::Vars;
use crate::base::process::Command;
use crate::base::text;
use crate::python::{PythonRequest, venv};
use crate::run::job::protocol::ShimEvent;
use crate::run::project_managers::{find_option_value, find_uv_positionals, remove_python_option};
use crate::tools::provision;
use crate::tools::uv::{Cutoff, relax_cutoff};

const EXCLUDE_NEWER: &str = "UV_EXCLUDE_NEWER";
const INDEX_OPTIONS: [&str; 5] = [
    "--index",
    "--default-index",
    "--index-url",
    "-i",
    "--extra-index-url",
];
const INDEX_VARIABLES: [&str; 5] = [
    "UV_INDEX",
    "UV_DEFAULT_INDEX",
    "UV_INDEX_URL",
    "UV_EXTRA_INDEX_URL",
    "UV_TORCH_BACKEND",
];
const PROJECT_COMMANDS: [&str; 7] = ["add", "export", "lock", "remove", "run", "sync", "tree"];
/// The file in the job's `tools` directory that names the Python of the last `uv python install`.
const DEFAULT_PYTHON_FILE: &str = "uv-python";

pub fn run(call: &mut Call) -> Result<u8> {
    if call.program == "uvx" {
        call.program = "uv".to_owned();
        call.arguments
            .splice(..0, ["tool".to_owned(), "run".to_owned()]);
    }
    let arguments = Vec::from_iter(call.arguments.iter().map(OsString::from));
    let positionals =
        find_uv_positionals(&arguments).map(|word| word.to_string_lossy().into_owned());
    let positionals = Vec::from_iter(positionals);
    let subcommand = positionals.first().map_or("", String::as_str);
    let get_option = |name: &str| Some(find_option_value(&arguments, name)?.to_str()?.to_owned());
    let mut cwd = std::env::current_dir()?;
    cwd.extend(get_option("--directory"));
    let start = cwd.join(get_option("--project").unwrap_or_default());
    let project = (start.ancestors())
        .take_while(|directory| {
            call.settings
                .directory
                .contains(&directory.join("pyproject.toml"))
        })
        .find(|directory| directory.join("pyproject.toml").is_file());

    let default_python = call
        .settings
        .directory
        .path
        .join("tools")
        .join(DEFAULT_PYTHON_FILE);
    if positionals.starts_with(&["python".into(), "install".into()]) {
        for request in &positionals[2..] {
            provide_python(call, request)?;
            fs_err::write(&default_python, request)?;
        }
        return Ok(0);
    }
    // With `uv run`, a later `-p` may be an option of the command.
    let short_option = get_option("-p").filter(|value| value.parse::<PythonRequest>().is_ok());
    let requested = get_option("--python")
        .or(short_option)
        .or(call.vars.non_empty("UV_PYTHON").map(str::to_owned));
    match &requested {
        Some(request) => provide_python(call, request)?,
        None if PROJECT_COMMANDS.contains(&subcommand) || subcommand == "venv" => {
            let pinned = start
                .ancestors()
                .take(4)
                .find_map(|directory| read_file(&directory.join(".python-version")));
            let pinned = pinned.and_then(|text| {
                Some(
                    text.lines()
                        .find(|line| !line.starts_with('#'))?
                        .trim()
                        .to_owned(),
                )
            });
            choose_python(call, pinned.or_else(|| read_file(&default_python)))?;
        }
        None => {}
    }
    let is_only_managed = |pair: &[String]| pair == ["--python-preference", "only-managed"];
    if let Some(index) = call.arguments.windows(2).position(is_only_managed) {
        call.arguments.drain(index..index + 2);
    }
    call.arguments
        .retain(|word| word != "--managed-python" && word != "--python-preference=only-managed");
    call.vars.remove("UV_MANAGED_PYTHON");
    if !call.has_argument(&["--no-managed-python"])
        && call.vars.get("UV_NO_MANAGED_PYTHON").is_none()
    {
        call.vars.set("UV_PYTHON_PREFERENCE", "system");
    }

    if subcommand == "pip" {
        redirect_system(call, requested.as_deref())?;
        let files = call
            .arguments
            .windows(2)
            .filter(|pair| ["-r", "--requirement", "--requirements"].contains(&&*pair[0]));
        let (files, _) =
            pip::read_requirement_files(Vec::from_iter(files.map(|pair| cwd.join(&pair[1]))));
        files
            .into_iter()
            .for_each(|file| call.send(ShimEvent::Requirements(file)));
    }
    let project = project.filter(|_| {
        PROJECT_COMMANDS.contains(&subcommand) && !call.has_argument(&["--no-project"])
    });
    if let Some(project) = project {
        call.send(ShimEvent::Project(project.to_owned()));
    }
    if ["add", "pip", "sync", "venv"].contains(&subcommand)
        || positionals.starts_with(&["tool".into(), "install".into()])
    {
        call.send(ShimEvent::Installation);
    }
    apply_snapshot(call, project, subcommand == "run");
    let caller = Vars::from_iter(
        (call.settings.caller_paths.iter())
            .filter_map(|(name, value)| Some((name.clone(), value.clone()?))),
    );
    pip::add_netrc(&caller, &mut call.vars);
    let program = locate(call, project)?;
    let command = call.create_command(&program)?;
    let installs = match &positionals[..] {
        [first, second, ..] if first == "pip" => second == "install" || second == "sync",
        _ => subcommand == "sync",
    };
    // Such a command reads its requirements from stdin, or prints data.
    let needs_streams = call.has_argument(&["-", "/dev/stdin", "--output-format"]);
    if installs
        && !needs_streams
        && call.vars.get(EXCLUDE_NEWER) == Some(&call.settings.snapshot.to_string())
    {
        return install_at_snapshot(call, &command);
    }
    Err(command.exec())
}

/// Runs an installation, and repeats it if a required version is newer than the snapshot.
fn install_at_snapshot(call: &Call, command: &Command) -> Result<u8> {
    let mut cutoff = Cutoff::at(call.settings.snapshot);
    let mut attempt = command.clone();
    loop {
        let mut output = String::new();
        let termination = attempt.stream(|lines| {
            eprintln!("{lines}");
            output.extend([lines, "\n"]);
        })?;
        let notes = match termination.success() {
            true => Vec::new(),
            false => relax_cutoff(&mut cutoff, &output),
        };
        if notes.is_empty() {
            return Ok(termination.exit_code());
        }
        notes
            .into_iter()
            .for_each(|note| call.add_note(note.message));
        attempt = command.clone();
        attempt.args(cutoff.arguments());
    }
}

fn read_file(path: &Path) -> Option<String> {
    Some(text::read(path, "").ok()?.text.clone())
}

/// Returns the job's own uv, or the release that the project requires, or else envgrid's.
fn locate(call: &Call, project: Option<&Path>) -> Result<PathBuf> {
    let found = call
        .find_program("uv")?
        .ok_or_else(|| Error::setup("command not found: `uv`"))?;
    let settings = project.and_then(|project| read_file(&project.join("pyproject.toml")));
    let settings = settings.filter(|text| {
        text.contains("required-version")
            && found.starts_with(call.settings.directory.get_programs())
    });
    let required = settings.and_then(|text| {
        let table = text.parse::<toml::Table>().ok()?;
        Some(
            table
                .get("tool")?
                .get("uv")?
                .get("required-version")?
                .as_str()?
                .to_owned(),
        )
    });
    match required {
        Some(range) if !range.starts_with(">=") || range.contains('<') => {
            let operator = if range.starts_with(|c: char| c.is_ascii_digit()) {
                "=="
            } else {
                ""
            };
            tools::install_python_tool(call, "uv", &[format!("uv{operator}{range}")])
        }
        _ => Ok(found),
    }
}

/// Makes the Python that `request` names available to uv, which would otherwise download it.
fn provide_python(call: &Call, request: &str) -> Result<()> {
    let Some(request) = request
        .parse::<PythonRequest>()
        .ok()
        .filter(|request| request.path().is_none())
    else {
        return Ok(());
    };
    if call.settings.python == Some(request.to_string()) && !cfg!(windows) {
        return Ok(());
    }
    let context = call.create_context()?;
    let directory = &call.settings.directory;
    directory.link_python(&provision::python(
        &request,
        &directory.workspace,
        &context,
        &context.report,
    )?)
}

/// Selects the Python of a command that names none. `pinned` is the one that uv would choose.
fn choose_python(call: &mut Call, pinned: Option<String>) -> Result<()> {
    let Some(pinned) = pinned else {
        return Ok(());
    };
    let parse = |text: &str| text.parse::<PythonRequest>().ok();
    let mut chosen = pinned.clone();
    if let Some(own) = call.settings.python.as_deref().and_then(parse) {
        chosen = own.to_string().replace("-dev", "");
        if parse(&pinned).is_some_and(|pinned| pinned.tag() != own.tag()) {
            call.add_note(format!(
                "uv gets the cell's Python {own}, although the project pins {pinned}"
            ));
        }
    }
    provide_python(call, &chosen)?;
    call.vars.set("UV_PYTHON", chosen);
    Ok(())
}

/// Makes `uv pip --system` change the environment that stands for the runner's Python.
fn redirect_system(call: &mut Call, requested: Option<&str>) -> Result<()> {
    let path = requested
        .map(Path::new)
        .filter(|path| path.is_absolute() && path.is_file());
    if let Some(python) = path.filter(|_| call.has_argument(&["install", "sync", "uninstall"])) {
        call.check_target(python)?;
    }
    if !call.has_argument(&["--system"]) && !call.vars.flag("UV_SYSTEM_PYTHON") {
        return Ok(());
    }
    call.vars.remove("UV_SYSTEM_PYTHON");
    call.arguments.retain(|word| word != "--system");
    if path.is_none() {
        let directory = &call.settings.directory;
        let is_runner_python = |python: &PathBuf| {
            python.is_file()
                && !python.starts_with(&directory.workspace)
                && directory.contains(python)
        };
        let candidates = call.vars.paths("PATH").into_iter();
        let mut candidates = candidates.map(|scripts| venv::python(&scripts.with_file_name("")));
        let python = candidates
            .find(is_runner_python)
            .unwrap_or_else(|| venv::python(&directory.get_environment()));
        let arguments =
            remove_python_option(&Vec::from_iter(call.arguments.iter().map(OsString::from)));
        call.arguments = Vec::from_iter(
            arguments
                .iter()
                .map(|word| word.to_string_lossy().into_owned()),
        );
        call.vars.set("UV_PYTHON", python);
    }
    Ok(())
}

/// Limits the command to the snapshot, unless that would make uv reject or replace the project's lock.
fn apply_snapshot(call: &mut Call, project: Option<&Path>, is_run: bool) {
    let snapshot = call.settings.snapshot.to_string();
    // An enclosing `uv run` has passed its own decision on.
    if call.vars.get(EXCLUDE_NEWER) == Some(&snapshot) {
        call.vars.remove(EXCLUDE_NEWER);
    }
    if call.vars.get(EXCLUDE_NEWER).is_some() || call.has_argument(&["--exclude-newer"]) {
        return;
    }
    let directories = project.into_iter().flat_map(Path::ancestors);
    let mut directories = directories
        .take_while(|directory| call.settings.directory.contains(&directory.join("uv.lock")));
    let lock = directories.find_map(|directory| read_file(&directory.join("uv.lock")));
    let is_frozen = call.has_argument(&["--frozen"]) || call.vars.flag("UV_FROZEN");
    let is_locked = call.has_argument(&["--locked", "--check"]) || call.vars.flag("UV_LOCKED");
    let upgrades =
        call.has_argument(&["--upgrade", "-U", "--resolution"]) || call.vars.flag("UV_UPGRADE");
    if lock.as_ref().is_some_and(|lock| {
        !lock.contains(&format!("exclude-newer = \"{snapshot}"))
            && !is_frozen
            && (is_locked || !upgrades)
    }) {
        return;
    }
    let settings = project
        .and_then(|project| read_file(&project.join("pyproject.toml")))
        .unwrap_or_default();
    if settings.contains("exclude-newer") {
        return;
    }
    let has_own_index = !is_run && call.has_argument(&INDEX_OPTIONS)
        || INDEX_VARIABLES
            .iter()
            .any(|name| call.get_own_variable(name).is_some())
        || lock.is_none() && settings.contains("tool.uv.index");
    if has_own_index || !is_run && call.arguments.iter().any(|word| pip::is_volatile(word)) {
        call.send(ShimEvent::ExternalState);
    }
    if has_own_index {
        call.add_note(format!(
            "`{}` runs without the snapshot, because it has its own index",
            call.describe()
        ));
    } else {
        call.vars.set(EXCLUDE_NEWER, snapshot);
    }
}
