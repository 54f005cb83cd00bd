//! Tests that requirements files are read as pip reads them, using the output of `plan`.

use serde_json::json;

use crate::support::{Project, get_column};

fn project_with(requirements: impl AsRef<[u8]>) -> Project {
    let project = Project::new();
    project.manifest("[deps]\nruntime = ['-r requirements.txt']");
    project.write_bytes("requirements.txt", requirements);
    project
}

#[test]
fn files_saved_on_windows_are_read() {
    let text = "\u{feff}alpha>=1.0\r\n";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();

    for bytes in [b"alpha>=1.0\r\n", text.as_bytes(), &utf16] {
        let plan = project_with(bytes).plan("");
        assert_eq!(get_column(&plan["requirements"], "name"), ["alpha"]);
        assert_eq!(plan["requirements"][0]["specifier"], ">=1.0");
    }
}

#[test]
fn a_file_url_may_be_a_relative_path() {
    let project = project_with("app @ file:.\nlib @ file:lib\n");
    project
        .write(
            "pyproject.toml",
            "[project]\nname = 'app'\nversion = '1'\ndependencies = ['alpha']",
        )
        .write(
            "lib/pyproject.toml",
            "[project]\nname = 'lib'\nversion = '1'\ndependencies = ['beta']",
        );
    let plan = project.plan("");
    let names = get_column(&plan["requirements"], "name");
    assert!(
        names.contains(&"alpha") && names.contains(&"beta"),
        "{names:?}"
    );
}

#[test]
fn undecodable_bytes_name_the_file() {
    project_with(b"alpha>=1.0\n\xc3\x28\xff\n")
        .envgrid("plan")
        .assert_exit_code(2)
        .assert_stderr_contains("requirements.txt");
}

#[test]
fn each_requirement_knows_where_it_was_written() {
    let project = project_with("# The core.\n-r more/extra.txt\n");
    project
        .write(
            "more/extra.txt",
            "-c limits.txt\n\nalpha[fast] >=1.0 ; os_name != 'nt'  # Why.",
        )
        .write("more/limits.txt", "beta<3");

    let plan = project.plan("");
    let requirements = plan["requirements"].as_array().unwrap();
    let named = |name| {
        requirements
            .iter()
            .find(|entry| entry["name"] == name)
            .unwrap()
    };

    let alpha = named("alpha");
    assert_eq!(
        (&alpha["file"], &alpha["line"]),
        (&json!("more/extra.txt"), &json!(3))
    );
    assert_eq!(alpha["extras"], json!(["fast"]));
    assert_eq!(alpha["marker"], "os_name != 'nt'");
    assert_eq!(alpha["role"], "runtime");
    assert_eq!(alpha["constraint"], false);
    assert_eq!(named("beta")["constraint"], true);
}

#[test]
fn a_wrong_line_is_shown() {
    for line in [
        "beta=2.0",
        "beta[",
        "--no-such-option",
        "-r absent.txt",
        "-r requirements.txt",
    ] {
        let project = project_with(format!("alpha\n{line}\n"));
        project
            .envgrid("plan")
            .assert_exit_code(2)
            .assert_stderr_contains("requirements.txt:2")
            .assert_stderr_contains(line);
    }
}

#[test]
fn a_variable_in_a_url_stays_as_typed() {
    let project = project_with("alpha @ https://${TOKEN}@example.invalid/alpha-1.0.tar.gz");
    let output = project
        .envgrid("plan --json")
        .env("TOKEN", "sesame")
        .assert_success();
    output
        .assert_stdout_contains("${TOKEN}")
        .assert_output_excludes("sesame");
}

#[test]
fn pruning_takes_whole_normalized_names() {
    let project = project_with("onnx\nonnxruntime\nfoo-bar>=1\ntypes-six\n");
    project.append("envgrid.toml", "prune = ['onnx', 'Foo_Bar', 'types-*']");

    let plan = project.plan("");
    assert_eq!(get_column(&plan["requirements"], "name"), ["onnxruntime"]);
    let mut pruned: Vec<String> = serde_json::from_value(plan["pruned"].clone()).unwrap();
    pruned.sort();
    assert_eq!(pruned, ["foo-bar", "onnx", "types-six"]);
}

#[test]
fn line_ends_change_neither_line_numbers_nor_scripts() {
    let project = Project::new();
    project.write_bytes("r.txt", "alpha\rbeta\r");
    project.write_bytes(
        "envgrid.toml",
        "deps.runtime = ['-r r.txt']\r\nstep = [{ name = 'a', run = '''x\r\ny''' }]",
    );
    let plan = project.plan("");
    assert_eq!(plan["requirements"][1]["line"], 2);
    assert_eq!(plan["steps"][0]["run"], "x\ny");
}
