use joiner_api::{Operator, Requirement, Requirements, labels};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;

const VALUES: [&str; 6] = ["0", "1", "2", "3", "a", "b"];

fn requirement() -> impl Strategy<Value = Requirement> {
    let sets = select(vec![Operator::In, Operator::NotIn, Operator::Exists, Operator::DoesNotExist]);
    let bounds = select(vec![Operator::Gt, Operator::Lt, Operator::Gte, Operator::Lte]);
    prop_oneof![(sets, subsequence(&VALUES, 1..4)), (bounds, subsequence(&VALUES[..4], 1))]
        .prop_map(|(operator, values)| Requirement::new(operator, values))
}

fn probes() -> impl Iterator<Item = Option<&'static str>> {
    VALUES.into_iter().chain(["4", "other"]).map(Some).chain([None])
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn intersection_allows_what_both_allow(a in requirement(), b in requirement(), c in requirement()) {
        let all = a.intersection(&b).intersection(&c);
        for value in probes() {
            prop_assert_eq!(all.allows(value), a.allows(value) && b.allows(value) && c.allows(value));
        }
        prop_assert_eq!(all.is_satisfiable(), probes().any(|value| all.allows(value)));
    }

    #[test]
    fn written_requirements_allow_the_same_labels(a in requirement(), b in requirement()) {
        let both = a.intersection(&b);
        let mut original = Requirements::default();
        original.add("key", both.clone());
        let read_back = Requirements::from_specs(&original.to_specs());
        for value in probes().filter(|_| both.is_satisfiable()) {
            prop_assert_eq!(read_back.allows("key", value), both.allows(value));
        }
    }
}

#[test]
fn contradiction_does_not_pass_as_an_absent_label() {
    let neither = Requirement::exactly(Some("a")).intersection(&Requirement::exactly(Some("b")));
    assert!(!neither.allows(None));
}

#[test]
fn old_keys_constrain_their_stable_namesakes() {
    let requirements = Requirements::from_labels([("beta.kubernetes.io/arch", "arm64")]);
    assert!(!requirements.allows(labels::ARCH, Some("amd64")));
}
