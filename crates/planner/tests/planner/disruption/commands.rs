use std::collections::BTreeSet;

use joiner_planner::disruption::replicas::{Scaling, scale};
use joiner_planner::disruption::{Blocker, Cancel, Queued, Step, Stray, next_step, strays, verify};
use joiner_planner::model::{Key, Move};

use super::*;

/// Node `old`, with one pod, is being replaced by `new`.
fn replacing(command: &Command, new: NodeBuilder) -> Cluster {
    let old = marked("old", command).drifted();
    cluster().with(pool("default")).with(old).with(pod("web").on("old")).with(new.command(command))
}

fn step(cluster: &Cluster, command: &Command) -> Step {
    next_step(&reviewed(cluster, NOW).snapshot, command, NOW)
}

fn blocked(claim: &str, blocker: Blocker) -> Cancel {
    Cancel::Blocked { claim: claim.into(), blocker }
}

fn waits_for_pdb() -> Step {
    Step::Queue(Queued::Exhausted { pdb: Key::new(NAMESPACE, "web") })
}

fn web_moves_to(host: &str) -> Vec<Move> {
    vec![Move { class: pod("web").build().class.id, kin: None, count: 1, to: host.into() }]
}

#[test]
fn a_node_is_deleted_only_when_its_replacement_is_initialized_and_ready() {
    let command = command(Reason::Drifted, &["new"]);
    for early in [node("new").stage(Stage::Planned), node("new").stage(Stage::Registered), node("new").not_ready()] {
        assert_eq!(step(&replacing(&command, early.created(ago(20))), &command), Step::Wait(vec!["new".into()]));
    }
    let ready = replacing(&command, node("new"));
    assert_eq!(step(&ready, &command), Step::Delete(vec!["old".into()]));
    assert_eq!(step(&ready.with(marked("old", &command).deleting()), &command), Step::Done);
}

#[test]
fn a_lost_or_late_replacement_cancels_the_command() {
    let prompt = command(Reason::Drifted, &["new"]);
    let lost = Step::Cancel(Cancel::ReplacementLost { claim: "new".into() });
    assert_eq!(step(&replacing(&prompt, node("new").deleting()), &prompt), lost);
    let mut never_made = replacing(&prompt, node("new"));
    never_made.snapshot.remove_claim("new");
    assert_eq!(step(&never_made, &prompt), lost);

    let late = Command { started: ago(1800), ..prompt };
    let since = |stage, seconds| step(&replacing(&late, node("new").stage(stage).created(ago(seconds))), &late);
    assert_eq!(since(Stage::Launched, 890), Step::Wait(vec!["new".into()]));
    assert_eq!(since(Stage::Registered, 1790), Step::Wait(vec!["new".into()]));
    assert_eq!(since(Stage::Registered, 1800), Step::Cancel(Cancel::TimedOut { claim: "new".into() }));
}

#[test]
fn a_command_that_was_cut_short_is_cancelled() {
    let whole = Command { candidates: 2, ..command(Reason::Empty, &[]) };
    let tentative = Command { phase: Phase::Tentative, ..whole.clone() };
    let first = cluster().with(pool("default")).with(marked("a", &whole));
    for second in [node("b"), node("b").command(&whole), marked("b", &tentative)] {
        assert_eq!(step(&first.clone().with(second), &whole), Step::Cancel(Cancel::Incomplete));
    }
    assert_eq!(step(&first.with(marked("b", &whole).deleting()), &whole), Step::Delete(vec!["a".into()]));
}

#[test]
fn protections_are_checked_again_before_deleting() {
    let command = command(Reason::Drifted, &["new"]);
    let ready = || replacing(&command, node("new"));
    let cases = [
        (
            ready().with(pod("job").do_not_disrupt().on("old")),
            blocked("old", Blocker::PodProtected { pod: Key::new(NAMESPACE, "job") }),
        ),
        (ready().with(marked("old", &command)), blocked("old", Blocker::NotDrifted)),
        (ready().with(pool("default").budget("0")), Cancel::BudgetClosed { pool: "default".into() }),
    ];
    for (cluster, cancel) in cases {
        assert_eq!(step(&cluster, &command), Step::Cancel(cancel));
    }
}

#[test]
fn an_exhausted_pdb_is_waited_for_but_not_for_ever() {
    let command = Command { started: ago(900), ..command(Reason::Drifted, &["new"]) };
    let ready_for = |seconds| replacing(&command, node("new").created(ago(seconds))).with(pdb("web", 0));
    assert_eq!(step(&ready_for(300), &command), waits_for_pdb());
    let exhausted = Blocker::PdbExhausted { pdb: Key::new(NAMESPACE, "web") };
    assert_eq!(step(&ready_for(660), &command), Step::Cancel(blocked("old", exhausted)));
}

#[test]
fn a_pdb_must_allow_the_pods_of_all_the_nodes_together() {
    let command = Command { candidates: 2, ..command(Reason::Underutilized, &[]) };
    let cluster = cluster()
        .with(pool("default"))
        .with(vec![marked("a", &command), marked("b", &command)])
        .with(vec![pod("web").named("one").on("a"), pod("web").named("two").on("b")]);
    assert_eq!(step(&cluster.clone().with(pdb("web", 1)), &command), waits_for_pdb());
    assert_eq!(step(&cluster.with(pdb("web", 2)), &command), Step::Turn { take: true });
}

#[test]
fn two_commands_never_drain_onto_each_other() {
    let first = Command { id: "1".into(), moves: web_moves_to("b"), ..command(Reason::Underutilized, &[]) };
    let second = Command { id: "2".into(), moves: web_moves_to("a"), ..first.clone() };
    let pods = vec![pod("web").named("one").on("a"), pod("web").named("two").on("b")];
    let cluster = cluster().with(pool("default")).with(marked("a", &first)).with(pods);

    let both_committed = cluster.clone().with(marked("b", &second));
    assert!(matches!(step(&both_committed, &first), Step::Cancel(_)));
    assert!(matches!(step(&both_committed, &second), Step::Cancel(_)));
    let one_tentative = cluster.with(marked("b", &Command { phase: Phase::Tentative, ..second }));
    assert_eq!(step(&one_tentative, &first), Step::Delete(vec!["a".into()]));
}

#[test]
fn a_pod_that_lands_as_the_node_is_tainted_keeps_it() {
    let before = cluster().with(pool("default")).with(node("a"));
    let proposal = round(&before, Reason::Empty).proposals.remove(0);
    let command = Command { phase: Phase::Tentative, ..command(Reason::Empty, &[]) };
    let verdict = |cluster: &Cluster| with_inputs(cluster, |inputs| verify(inputs, &command, &proposal).err());
    let tainted = before.with(marked("a", &command));
    assert_eq!(verdict(&tainted), None);
    assert_eq!(verdict(&tainted.with(pod("web").on("a"))), Some(blocked("a", Blocker::NotEmpty)));
}

#[test]
fn room_that_was_taken_meanwhile_cancels_the_command() {
    let before = cluster()
        .with(pool("default"))
        .with(vec![node("a"), node("b").do_not_disrupt()])
        .with(vec![pod("web").on("a"), pod("db").cpu("3").on("b")]);
    let proposal = round(&before, Reason::Underutilized).proposals.remove(0);
    let command = Command { phase: Phase::Tentative, ..command(Reason::Underutilized, &[]) };
    let verdict = |cluster: &Cluster| with_inputs(cluster, |inputs| verify(inputs, &command, &proposal).err());
    let tainted = before.with(marked("a", &command));
    assert_eq!(verdict(&tainted), None);
    assert!(matches!(verdict(&tainted.with(pod("late").on("b"))), Some(Cancel::NoRoom(_))));
}

fn strays_in(cluster: &Cluster, running: &[&str]) -> Vec<Stray> {
    strays(&cluster.snapshot, "default", &running.iter().map(|&id| id.into()).collect::<BTreeSet<_>>(), NOW)
}

#[test]
fn a_command_that_nobody_runs_is_taken_up() {
    let command = command(Reason::Drifted, &["new"]);
    let cluster = replacing(&command, node("new"));
    assert_eq!(strays_in(&cluster, &["5"]), []);
    assert_eq!(strays_in(&cluster, &[]), [Stray::Command(command)]);
}

#[test]
fn marks_without_a_record_are_stray_unless_the_node_is_deleting() {
    let condition = node("b").claim_condition("DisruptionReason", "True", ago(5));
    let cluster = cluster().with(pool("default")).with(vec![node("a").taint(TAINT), condition, node("c").deleting()]);
    assert_eq!(strays_in(&cluster, &[]), [Stray::Marks("a".into()), Stray::Marks("b".into())]);
}

#[test]
fn a_replacement_keeps_its_record_until_the_old_node_is_drained() {
    let command = command(Reason::Drifted, &["new"]);
    let mut cluster = replacing(&command, node("new")).with(marked("old", &command).deleting());
    assert_eq!(strays_in(&cluster, &[]), []);
    cluster.snapshot.remove_pod(&Key::new(NAMESPACE, "web"));
    assert_eq!(strays_in(&cluster, &[]), [Stray::Marks("new".into())]);
}

#[test]
fn another_pools_command_is_left_alone_while_that_pool_has_a_part_in_it() {
    let command = Command { pool: "other".into(), started: ago(120), candidates: 2, ..command(Reason::Empty, &[]) };
    let orphaned = cluster().with(pool("default")).with(pool("other")).with(marked("a", &command));
    assert_eq!(strays_in(&orphaned, &[]), [Stray::Marks("a".into())]);
    assert_eq!(strays_in(&orphaned.with(marked("b", &command).in_pool("other")), &[]), []);
}

#[test]
fn a_destination_that_fails_or_is_cordoned_cancels_the_command() {
    let command = Command { moves: web_moves_to("other"), ..command(Reason::Drifted, &["new"]) };
    for other in [node("other").not_ready(), node("other").taint("node.kubernetes.io/unschedulable:NoSchedule")] {
        let cluster = replacing(&command, node("new")).with(other);
        assert_eq!(step(&cluster, &command), Step::Cancel(Cancel::DestinationLost { host: "other".into() }));
    }
}

#[test]
fn a_command_does_not_commit_once_the_budget_is_overdrawn() {
    let command = Command { phase: Phase::Tentative, ..command(Reason::Empty, &[]) };
    let cluster = cluster().with(pool("default").budget("1")).with(marked("a", &command)).with(node("b").not_ready());
    let verdict = verify(cluster.inputs(&cluster.catalog()), &command, &Default::default());
    assert_eq!(verdict, Err(Cancel::BudgetClosed { pool: "default".into() }));
}

#[test]
fn an_empty_node_that_a_pod_was_nominated_for_meanwhile_stays() {
    let command = Command { phase: Phase::Tentative, ..command(Reason::Empty, &[]) };
    let cluster = cluster().with(pool("default")).with(marked("a", &command)).with(pod("late").nominated_for("a"));
    let verdict = with_inputs(&cluster, |inputs| verify(inputs, &command, &Default::default()));
    assert_eq!(verdict, Err(blocked("a", Blocker::Nominated)));
}

#[test]
fn a_static_pool_that_grows_leaves_the_room_that_a_command_has_booked() {
    let command = Command { phase: Phase::Tentative, ..command(Reason::Drifted, &["new"]) };
    let sized = |replicas| pool("default").replicas(replicas).limit("nodes", "3");
    let grown = cluster().with(sized(3)).with(marked("a", &command).drifted()).with(node("b"));
    assert_eq!(scale(&grown.snapshot, &grown.snapshot.pools["default"], NOW), Scaling::Steady);

    let verdict =
        |cluster: &Cluster| with_inputs(cluster, |inputs| verify(inputs, &command, &Default::default()).err());
    assert_eq!(verdict(&grown), None);
    assert_eq!(verdict(&grown.with(node("c").stage(Stage::Planned))), Some(blocked("a", Blocker::AtNodeLimit)));
}
