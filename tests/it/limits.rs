//! Tests that oversized input is refused with a message that names the limit, and without using
//! much memory.

use crate::support::{Call, Project, zipped};

/// Writes `files`, runs envgrid with `arguments`, and asserts that it exits with 2 and prints
/// `why`.
#[track_caller]
fn assert_refused(files: &[(&str, &[u8])], arguments: &str, why: &str) {
    let project = Project::new();
    for (name, content) in files {
        project.write_bytes(name, content);
    }
    with_memory_limit(project.envgrid(arguments))
        .assert_exit_code(2)
        .assert_output_contains(why);
}

/// Limits the call to 1 GiB of address space, on systems that can enforce the limit.
fn with_memory_limit(call: Call) -> Call {
    #[cfg(target_os = "linux")]
    return call.within(&[], r#"ulimit -v 1048576 && exec "$@""#);
    #[cfg(not(target_os = "linux"))]
    return call;
}

fn each(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect()
}

fn numbers(count: usize) -> String {
    format!("{:?}", Vec::from_iter(0..count))
}

#[test]
fn oversized_manifests_are_refused() {
    let (axis, long) = (numbers(100), "x".repeat(500_000));
    for (text, why) in [
        (
            format!("matrix = {{ a = {axis}, b = {axis}, c = {axis} }}"),
            "more than 20000 combinations",
        ),
        (
            format!("matrix = {{ a = {axis}, b = {axis}, defaults.c = '{long}' }}"),
            "128 MiB",
        ),
        (each(20_000, |n| format!("[cell.c{n}]\n")), "128 MiB"),
        (
            each(20_000, |n| format!("[[override]]\nenv.A = '{n}'\n")),
            "128 MiB",
        ),
        (
            format!(
                "matrix.a = {axis}\n{}",
                each(6_000, |n| format!("env.A{n} = ''\n"))
            ),
            "more than 500000",
        ),
        (format!("# {long}{long}{long}"), "larger than 1 MiB"),
        (
            format!("matrix.a = {}{}", "[".repeat(100_000), "]".repeat(100_000)),
            "recurs",
        ),
        (format!("matrix{} = 1", ".a".repeat(100_000)), "recurs"),
        (
            "step = [{ name = 'a', run = 'a', suite = { runner = 'ctest', retries = 1001 } }]"
                .into(),
            "1000 retries",
        ),
    ] {
        assert_refused(&[("envgrid.toml", text.as_bytes())], "plan", why);
    }
}

#[test]
fn oversized_requirements_are_refused() {
    let manifest = ("envgrid.toml", b"deps.runtime = ['-r 0']".as_slice());
    let comment = format!("# {}", "x".repeat(8 << 20));
    for (first, second, why) in [
        (
            "-r 1\n".repeat(1_000),
            "#\na\n".repeat(1_000),
            "more than 100000 lines",
        ),
        ("-r 1\n".repeat(1_000), comment.clone(), "more than 64 MiB"),
        (
            format!("a{}", ">=1,".repeat(1 << 20)),
            String::new(),
            "longer than 256 KiB",
        ),
        (comment.repeat(2), String::new(), "larger than 16 MiB"),
        (
            format!(
                "a; {}os_name == 'a'{}",
                "(".repeat(100_000),
                ")".repeat(100_000)
            ),
            String::new(),
            "nest",
        ),
    ] {
        assert_refused(
            &[manifest, ("0", first.as_bytes()), ("1", second.as_bytes())],
            "plan",
            why,
        );
    }

    let chain: Vec<_> = (0..60)
        .map(|n| (n.to_string(), format!("-r {}", n + 1)))
        .collect();
    let chain: Vec<_> = chain
        .iter()
        .map(|(name, text)| (name.as_str(), text.as_bytes()))
        .chain([manifest])
        .collect();
    assert_refused(&chain, "plan", "nest deeper than 50");
}

#[test]
fn oversized_extras_are_refused() {
    let deep = each(5_000, |n| format!("e{n} = ['p[e{}]']\n", n + 1));
    let wide = each(30, |n| {
        format!(
            "e{n} = ['p[e{0}]; os_name != \"a\"', 'p[e{0}]; os_name != \"b\"']\n",
            n + 1
        )
    });
    for (extras, why) in [
        (deep + "e5000 = []", "nest deeper than 50"),
        (wide + "e30 = []", "more than 2000 extras"),
    ] {
        let pyproject = format!(
            "[project]\nname = 'p'\nversion = '1'\n[project.optional-dependencies]\n{extras}"
        );
        assert_refused(
            &[
                ("envgrid.toml", b"deps.runtime = ['.[e0]']"),
                ("pyproject.toml", pyproject.as_bytes()),
            ],
            "plan",
            why,
        );
    }
}

#[test]
fn oversized_imports_are_refused() {
    let workflow =
        |matrix: &str| format!("jobs:\n  a:\n    strategy:\n      matrix: {matrix}\n    steps: []");
    let step = r#"{ run: "echo ${{ format('{0}', matrix.a) }}" },"#;
    let doubling = each(40, |n| format!("k{n} = {{[s]k{0}}}{{[s]k{0}}}\n", n + 1));
    let commands =
        |line: &str| format!("[tox]\nenvlist = a\n[testenv]\ncommands = {line}\n[s]\n{doubling}");
    for (text, why) in [
        (
            workflow(&format!("{{ a: {0}, b: {0} }}", numbers(100))),
            "1000 can be imported",
        ),
        (
            workflow(&format!(
                "{{ a: {}, b: [{}] }}",
                numbers(900),
                "x".repeat(200_000)
            )),
            "128 MiB",
        ),
        (workflow(&"x".repeat(1 << 20)), "longer than 256 KiB"),
        (
            workflow(&format!("{{ a: {} }}", numbers(500)))
                .replace("[]", &format!("[{}]", step.repeat(9))),
            "more than 2000 steps",
        ),
        (
            workflow(&format!("{}{}", "[".repeat(100), "]".repeat(100))),
            "deeper than 64",
        ),
        (
            format!(
                "a0: &a0 x\n{}",
                each(40, |n| format!("a{0}: &a{0} [*a{n}, *a{n}]\n", n + 1))
            ),
            "200000 values",
        ),
        (format!("# {}", "x".repeat(2 << 20)), "larger than 2 MiB"),
        (
            "[tox]\nenvlist = a{1-100}-b{1-100}".into(),
            "1000 can be imported",
        ),
        (
            format!("[tox]\nenvlist = {{1-19000}}{}", "x".repeat(100_000)),
            "more than 255 bytes",
        ),
        (
            format!("[tox]\nenvlist = {{[s]k0}}\n[s]\n{doubling}"),
            "too many other settings",
        ),
        (
            each(1_000, |n| format!("[testenv:a{n}-{{1-19000}}]\n")),
            "more than 20000 environments",
        ),
        (commands("{[s]k0}"), "too many other settings"),
        (
            commands(&format!("{}x{}", "{posargs:".repeat(30), "}".repeat(30))),
            "256 KiB",
        ),
        (commands(&"{".repeat(6_000)), "5000 braces"),
    ] {
        assert_refused(&[("file", text.as_bytes())], "import file", why);
    }
}

#[test]
fn oversized_records_are_refused() {
    let project = Project::new();
    std::fs::File::create(project.path("large.json"))
        .unwrap()
        .set_len(300 << 20)
        .unwrap();
    with_memory_limit(project.envgrid("report large.json"))
        .assert_exit_code(2)
        .assert_stderr_contains("larger than 256 MiB");

    let deep = zipped([("record.json", "[".repeat(100_000))]);
    assert_refused(
        &[("deep.zip", &deep)],
        "report deep.zip",
        "not an envgrid record",
    );
    assert_refused(
        &[("wide", format!("[{}0]", "0,".repeat(20 << 20)).as_bytes())],
        "report wide",
        "not an envgrid record",
    );
}
