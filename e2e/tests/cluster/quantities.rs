//! Berth's parser of quantities against the API server's, on generated text.

use anyhow::Result;
use berth::engine::thousandths;
use berth_e2e::SharedCluster;
use berth_e2e::manifest::pod;
use fastrand::Rng;
use k8s_openapi::api::core::v1::Pod;
use kube::api::PostParams;
use serde_json::json;

const CASES: usize = 1000;
const SUFFIXES: [&str; 25] = [
    "", "", "", "n", "u", "m", "k", "M", "G", "T", "P", "E", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei",
    "e3", "E-4", "e+12", "K", "mi", "e", ".",
];

fn generate(rng: &mut Rng) -> String {
    let digits = |rng: &mut Rng, least| {
        let most = if rng.u8(..5) == 0 { 24 } else { 4 };
        (0..rng.usize(least..=most)).map(|_| rng.digit(10)).collect::<String>()
    };
    let sign = rng.choice(["", "", "", "", "+", "-"]).unwrap();
    let number = match rng.u8(..4) {
        0 => format!("{}.{}", digits(rng, 1), digits(rng, 0)),
        1 => format!(".{}", digits(rng, 1)),
        _ => digits(rng, 1),
    };
    format!("{sign}{number}{}", rng.choice(SUFFIXES).unwrap())
}

/// The server keeps some spellings, so the answer may have a sign and a point. It is always exact.
fn value_of(answer: &str) -> i128 {
    let (number, suffix) =
        answer.split_at(answer.find(char::is_alphabetic).unwrap_or(answer.len()));
    let rank = || "kmgtpe".find(&suffix[..1].to_lowercase()).unwrap() as u32 + 1;
    let (factor, exponent) = match suffix {
        "m" => (1, 0),
        "" => (1, 3),
        _ if suffix.ends_with('i') => (1024i128.pow(rank()), 3),
        _ if suffix.len() == 1 => (1000i128.pow(rank()), 3),
        _ => (1, suffix[1..].parse::<i32>().unwrap() + 3),
    };
    let exponent = exponent - number.split_once('.').map_or(0, |(_, after)| after.len() as i32);
    let digits = number.replace('.', "").parse::<i128>().unwrap() * factor;
    let power = 10i128.pow(exponent.unsigned_abs());
    if exponent < 0 { digits / power } else { digits * power }
}

#[tokio::test]
async fn quantities_mean_what_they_do_to_the_api_server() -> Result<()> {
    let (cluster, mut rng) = (SharedCluster::take().await?, Rng::with_seed(9));
    let (dry_run, mut accepted) = (PostParams { dry_run: true, ..PostParams::default() }, 0);
    for text in std::iter::repeat_with(|| generate(&mut rng)).take(CASES) {
        let own = thousandths(&text).ok();
        // Past 2^63 the server's own answer loses its suffix.
        if own == Some(i128::from(i64::MAX) * 1000) {
            continue;
        }
        let asking: Pod = serde_json::from_value(pod("p", json!({"cpu": text})).0)?;
        let theirs = match cluster.api().create(&dry_run, &asking).await {
            Ok(stored) => Some(value_of(
                json!(stored.spec)["containers"][0]["resources"]["requests"]["cpu"]
                    .as_str()
                    .unwrap(),
            )),
            Err(kube::Error::Api(status)) if [400, 422].contains(&status.code) => None,
            Err(error) => return Err(error.into()),
        };
        assert_eq!(own, theirs, "{text}");
        accepted += usize::from(own.is_some());
    }
    assert!(accepted > CASES / 2);
    Ok(())
}
