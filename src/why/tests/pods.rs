use super::*;
use crate::why::facts::Workload;

fn waiting(reason: &str, message: &str) -> Case {
    case(manifest("Running", json!({"waiting": {"reason": reason, "message": message}})))
}

#[test]
fn everyday_causes_get_their_own_verdicts() {
    assert_says(&ask(&waiting("ImagePullBackOff", "not found"), &machine()), Verdict::Image, &["db:1", "not found"]);
    assert_says(
        &ask(&waiting("CrashLoopBackOff", ""), &machine()),
        Verdict::Application,
        &["-n shop db-0 -c db --previous"],
    );
    let unconfigured = waiting("CreateContainerConfigError", r#"secret "tls" not found"#);
    assert_says(&ask(&unconfigured, &machine()), Verdict::Application, &["tls"]);
    let pulling = with_events(creating(), &[event(9, "Pulling", r#"Pulling image "db:1""#)]);
    assert_says(&ask(&pulling, &machine()), Verdict::Image, &["db:1"]);
}

#[test]
fn a_crashing_container_is_not_excused_by_a_volume_that_fails_to_refresh() {
    let crashed =
        case(manifest("Running", json!({"terminated": {"reason": "Error", "exitCode": 3, "finishedAt": ago(40)}})));
    let events = [event(1, "FailedMount", r#"for volume "c" : configmap "c" not found"#), event(20, "BackOff", "")];
    assert_says(&ask(&with_events(crashed, &events), &machine()), Verdict::Application, &["code 3"]);
}

#[test]
fn a_reserved_name_is_half_created_in_each_runtimes_words() {
    for message in [
        r#"failed to reserve sandbox name "db-0_shop_u1_0": name "db-0_shop_u1_0" is reserved for "0123456789abcdef""#,
        r#"Conflict. The container name "/k8s_POD_db-0_shop_u1_0" is already in use by container "0123456789abcdef". You have"#,
        "error reserving pod name k8s_db-0_shop_u1_0 for id 0123456789abcdef: name is reserved",
    ] {
        let failed = event(9, "FailedCreatePodSandBox", message);
        let answer = ask(&with_events(creating(), std::slice::from_ref(&failed)), &machine());
        assert_says(&answer, Verdict::HalfCreated, &["db-0_shop_u1_0", "plegwatch repair --release"]);
        assert_eq!(
            ask(&with_events(creating(), &[event(2, "Pulled", ""), failed]), &machine()).verdict,
            Verdict::Unknown
        );
    }
}

#[test]
fn what_may_hold_a_workloads_secrets_is_never_shown() {
    let share = "for volume \"data\" : mount failed\nMounting command: mount\nMounting arguments: -o password=SECRET\nOutput: denied";
    let events = ["Unhealthy", "Failed", "FailedPostStartHook"].map(|reason| event(1, reason, "SECRET"));
    let ended = json!({"terminated": {"exitCode": 1, "message": "SECRET", "finishedAt": ago(5)}});
    let mounting = with_events(creating(), &[event(1, "FailedMount", share)]);
    assert_says(&ask(&mounting, &machine()), Verdict::Volume, &["denied"]);
    for case in [
        waiting("RunContainerError", "SECRET"),
        waiting("CrashLoopBackOff", "SECRET"),
        case(manifest("Running", ended)),
        mounting,
    ] {
        assert!(!format!("{:?}", case.pod).contains("SECRET"));
        let case = with_events(case.clone(), &[&events[..], &case.events].concat());
        assert!(!format!("{:?}", ask(&case, &machine())).contains("SECRET"));
    }
}

#[test]
fn pods_are_grouped_by_cause_and_one_that_has_just_begun_is_left_out() {
    let missing = with_events(creating(), &[event(1, "FailedMount", r#"secret "tls" not found"#)]);
    let mut cases = [waiting("ErrImagePull", ""), missing.clone(), missing, creating(), ready()];
    cases[2].pod.id.name = "db-1".into();
    cases[3].pod.since = ago(3);
    let groups = decide::group(cases.iter().map(|case| (&case.pod, ask(case, &machine()))), now());
    let found: Vec<_> = groups.iter().map(|group| (group.explanation.verdict, group.pods.join(" "))).collect();
    assert_eq!(found, [(Verdict::Volume, "shop/db-0 shop/db-1".into()), (Verdict::Image, "shop/db-0".into())]);
}

#[test]
fn a_workload_that_lacks_pods_is_not_healthy_unless_it_has_finished() {
    let short = Workload {
        wanted: 2,
        pods: vec![ready().pod],
        complaints: vec!["FailedCreate: quota".into()],
        ..Workload::default()
    };
    assert_says(&decide::workload(&short, &[], true), Verdict::Unknown, &["1 of 2", "FailedCreate: quota"]);
    assert_eq!(decide::workload(&Workload { complete: true, ..short }, &[], false).verdict, Verdict::Healthy);
}
