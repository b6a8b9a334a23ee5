//! Finds a component's version in what it printed.

use super::Version;

/// Twice the longest spelling seen, which is Red Hat's for runc.
const LENGTH_LIMIT: usize = 100;
/// Git's shortest abbreviation.
const SHORTEST_COMMIT: usize = 7;

/// Some builds of runc print no version, and old Docker reports only runc's commit. The tag rc90 is rc10 again.
const RUNC_COMMITS: [(&str, &str); 5] = [
    ("dc9208a3303feef5b3839f4323d9beb36df0a9dd", "1.0.0-rc10"),
    ("ff819c7e9184c13b7c2607fe6c30ae19403a7aff", "1.0.0-rc92"),
    ("12644e614e25b05da6fd08a38ffa0cfe1903fdec", "1.0.0-rc93"),
    ("2c7861bc5e1b3e756392236553ec14a78a09f8bf", "1.0.0-rc94"),
    ("b9ee9c6314599f1b4a7f497e1f1f856fe433d3b7", "1.0.0-rc95"),
];

/// The version in what a component's `--version` printed, or in what its API returned. Never a guess.
pub fn extract(component: &str, printed: &str) -> Option<String> {
    let lines: Vec<Vec<&str>> = printed.trim().lines().map(|line| line.split_whitespace().collect()).collect();
    let bare = lines.first().filter(|words| words.len() == 1).map(|words| words[0]);
    // Only a line that starts with the program's name: others give the versions of Go, libseccomp or the OCI spec.
    let own_lines = || lines.iter().filter(|words| words.first().is_some_and(|first| introduces(component, first)));
    let stated = own_lines().flat_map(|words| words.iter().take_while(|word| **word != "spec:")).copied();
    if let Some(version) = bare.into_iter().chain(stated).find_map(version_in) {
        return Some(version.to_owned());
    }
    if component != "runc" {
        return None;
    }
    let named = lines.iter().flat_map(|words| words.windows(2)).find(|pair| pair[0] == "commit:");
    // crun, installed under runc's name, has a commit line too.
    let is_another_program = own_lines().next().is_none() && lines.iter().flatten().any(|word| *word == "version");
    let commit = named.filter(|_| !is_another_program).map(|pair| pair[1]).or(bare)?;
    runc_at(commit).map(str::to_owned)
}

fn introduces(component: &str, word: &str) -> bool {
    let names: &[&str] = match component {
        "cri-o" => &["crio", "version:"],
        "kubelet" => &["kubernetes"],
        _ => &[component],
    };
    names.iter().any(|name| name.eq_ignore_ascii_case(word))
}

/// Drops what vendors put in front: `v`, `containerd://`, a package's name or its epoch.
fn version_in(word: &str) -> Option<&str> {
    let word = word.trim_end_matches(',');
    let word = word.rsplit_once("://").map_or(word, |(_, rest)| rest);
    let mut starts = std::iter::once(0).chain(word.match_indices(['-', ':']).map(|(at, _)| at + 1));
    let is_plain = |c: char| c.is_ascii_alphanumeric() || ".+~_-".contains(c);
    if word.len() > LENGTH_LIMIT || !word.chars().all(|c| is_plain(c) || c == ':') {
        return None;
    }
    let version = starts.find_map(|at| Version::parse(&word[at..]).map(|_| &word[at..]))?;
    version.chars().all(is_plain).then(|| version.trim_start_matches(['v', 'V']))
}

/// From a commit id, or from the tag or package version that builders put in its place.
fn runc_at(commit: &str) -> Option<&str> {
    let id = commit.trim_end_matches("-dirty");
    let tagged = RUNC_COMMITS.iter().find(|(full, _)| id.len() >= SHORTEST_COMMIT && full.starts_with(id));
    tagged.map(|(_, version)| *version).or_else(|| version_in(commit))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn every_program_gives_its_version_as_its_vendor_spells_it() {
        for (component, printed, version) in [
            (
                "runc",
                "runc version 1.1.5+ds1\ncommit: 1.1.5+ds1-1+deb12u1\nspec: 1.0.2-dev\ngo: go1.19.8\n",
                "1.1.5+ds1",
            ),
            ("runc", "runc version 1.0.0~rc93-0ubuntu1~20.04.2\r\nspec: 1.0.2-dev\r\n", "1.0.0~rc93-0ubuntu1~20.04.2"),
            ("runc", "NVIDIA Container Runtime version 1.13.5\nspec: 1.1.0\n\nrunc version 1.1.7\n", "1.1.7"),
            ("runc", "runc-1.0.0-64.rc10.module_el8.3.0+479+69e2ae26", "1.0.0-64.rc10.module_el8.3.0+479+69e2ae26"),
            ("crun", "crun version 1.8\ncommit: 0356bf4aff9a133d655dc13b1d9ac9424706cac4\nspec: 1.0.0\n", "1.8"),
            ("containerd", "containerd github.com/containerd/containerd v1.7.20 8fc6bcff5131894417", "1.7.20"),
            ("containerd", "containerd github.com/containerd/containerd/v2 v2.0.5 fb4c30d4ede35316", "2.0.5"),
            ("containerd", "containerd github.com/containerd/containerd 1.6.20~ds1 1.6.20~ds1-1+deb12u3", "1.6.20~ds1"),
            ("containerd", "containerd containerd.io 1.4.4 05f951a3781f4f2c1911b05e61c160e9c30eaa8e", "1.4.4"),
            ("containerd", "containerd://1.7.11-k3s2", "1.7.11-k3s2"),
            ("containerd", "v1.2.7-7-g5ca28c1", "1.2.7-7-g5ca28c1"),
            ("docker", "Docker version 17.09.1-ce, build 19e2cf6", "17.09.1-ce"),
            ("docker", "Docker version 20.10.18+azure-1, build b40c2f6", "20.10.18+azure-1"),
            ("docker", "5:20.10.5~3-0~ubuntu-bionic", "20.10.5~3-0~ubuntu-bionic"),
            ("docker", "docker-ce-18.09.2-3.el7.x86_64", "18.09.2-3.el7.x86_64"),
            ("cri-o", "crio version 1.21.6-79.el7\nGoVersion: go1.16.12", "1.21.6-79.el7"),
            ("cri-o", "WARN[0000] ignoring 1.2\nVersion:   1.27.1\nGoVersion: go1.20", "1.27.1"),
            ("kubelet", "Kubernetes v1.28.6+k3s2\n", "1.28.6+k3s2"),
            ("kubelet", "v1.14.7-eks-1861c5", "1.14.7-eks-1861c5"),
            ("kernel", "5.4.117-58.216.amzn2.x86_64", "5.4.117-58.216.amzn2.x86_64"),
            ("kernel", "5.15.133+\n", "5.15.133+"),
        ] {
            assert_eq!(extract(component, printed).as_deref(), Some(version), "{printed}");
        }
    }

    #[test]
    fn a_commit_identifies_a_runc_that_prints_no_version() {
        for (printed, version) in [
            ("runc version spec: 1.0.2-dev\ncommit: 12644e614e25b05da6fd08a38ffa0cfe1903fdec\n", "1.0.0-rc93"),
            ("runc version commit: dc9208a3303feef5b3839f4323d9beb36df0a9dd\nspec: 1.0.1-dev\n", "1.0.0-rc10"),
            ("runc version unknown\ncommit: v1.0.2-0-g52b36a2\nspec: 1.0.2-dev\n", "1.0.2-0-g52b36a2"),
            ("commit: 2c7861bc5e1b-dirty", "1.0.0-rc94"),
            ("ff819c7", "1.0.0-rc92"),
        ] {
            assert_eq!(extract("runc", printed).as_deref(), Some(version), "{printed}");
        }
    }

    #[test]
    fn the_version_of_something_else_is_never_taken() {
        for printed in [
            "runc version spec: 1.0.1-dev",
            "runc version spec: 1.0.2-dev\ngo: go1.14.7\nlibseccomp: 2.4.3",
            "spec: 1.0.2-dev",
            "runc version unknown\ncommit: 0123456789abcdef\nspec: 1.0.2-dev",
            "crun version 1.8\ncommit: 1.8-1\nspec: 1.0.0",
            "runc: /lib/libc.so.6: version `GLIBC_2.34' not found",
            "12644",
            "",
        ] {
            assert_eq!(extract("runc", printed), None, "{printed}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn whatever_is_printed_the_result_is_a_plain_version_that_extracts_to_itself(
            printed in "(runc version )?(v|[0-9]:)?[0-9]{0,3}\\.?[0-9]{0,3}(\\PC|[-.:+~\n\x1b0-9rc]){0,12}",
        ) {
            if let Some(version) = extract("runc", &printed) {
                prop_assert!(Version::parse(&version).is_some() && version.chars().all(|c| c.is_ascii_graphic()));
                prop_assert_eq!(extract("runc", &version), Some(version));
            }
        }
    }
}
