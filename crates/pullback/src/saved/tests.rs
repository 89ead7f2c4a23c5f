//! Every kind of map survives saving, and no file reaches a panic.

use std::sync::{Arc, LazyLock};

use rand::RngExt;
use rand::seq::{IndexedRandom, IteratorRandom};
use serde_json::{Value, json};

use super::*;
use crate::distribution::Law;
use crate::field::Truncation;
use crate::map::Subset;
use crate::run::{Purpose, Silent, Stream, stream};
use crate::{Basis, DirtOptions, FttOptions, JointOptions, SampleOptions, sample};

pub static MAPS: LazyLock<Vec<Arc<dyn Map>>> = LazyLock::new(|| one_of_each_kind().unwrap());

fn one_of_each_kind() -> Result<Vec<Arc<dyn Map>>> {
    let laws = [Law::normal(0.0, 1.0)?, Law::gamma(2.0, 3.0)?, Law::uniform(-2.0, 3.0)?];
    let prior = Arc::new(Prior::named(["a", "β \"2\"", "c/d"].into_iter().zip(laws))?);
    let log_likelihood = |x: &[f64]| -4.0 * (x[2] - x[0] * x[0]).powi(2) - (x[1] - x[0]).powi(2);
    let potential = |x: &[f64]| -log_likelihood(x) - prior.log_density(x);
    let build = |first_guess: Arc<dyn Map>, options| {
        let basis = Some(Basis::lagrange_p(2, 3)?);
        let options = DirtOptions { basis, rank: Some(3), seed: Some(1), ..options };
        Dirt::build(&potential, first_guess, &options, &Silent).map(Arc::new)
    };
    let one_layer = DirtOptions { betas: Some(vec![1.0]), ..Default::default() };
    let train = build(prior.clone(), one_layer.clone())?;
    let mixed = DirtOptions { bases: Some(mixed_bases()?), seed: Some(1), ..one_layer.clone() };
    let options = SampleOptions { ess: 100, seed: Some(1), ..Default::default() };
    let mixture = sample(&log_likelihood, prior.clone(), &options, &Silent)?.map;
    let kernel = |s: &f64, t: &f64| (-(s - t).powi(2)).exp();
    let forward = |x: &[f64]| vec![x[0] * x[0] + x[2], x[0] * x[0] + x[2], x[1]];
    let options = JointOptions { max_evaluations: 300, seed: Some(1), ..Default::default() };
    let joint = JointMap::build(&forward, prior.clone(), &Affine::standard(3)?, &options, &Silent)?;
    Ok(vec![
        joint.condition(&[1.0, 2.0, 0.5], Subset::First)?,
        joint.marginal(Subset::First, 3)?,
        Arc::new(joint),
        train.condition(&[0.5], Subset::First)?,
        train.condition(&[0.5], Subset::Last)?,
        train.marginal(Subset::First, 2)?,
        train.marginal(Subset::Last, 2)?.marginal(Subset::Last, 1)?,
        build(train.clone(), one_layer)?,
        train,
        Arc::new(Dirt::build(&potential, prior.clone(), &mixed, &Silent)?),
        build(prior.clone(), DirtOptions { max_layers: 3, ..Default::default() })?,
        build(prior.clone(), DirtOptions { max_layers: 3, rotate: true, ..Default::default() })?,
        Arc::new(mixture),
        Arc::new(Affine::from_covariance(&[1.0, 0.0], &[4.0, 2.0, 2.0, 2.0])?),
        Arc::new(Affine::diagonal(&[1.0, 0.0], &[0.1, 3.0])?),
        Arc::new(KarhunenLoeve::new(kernel, &[0.0, 0.5, 1.0, 2.0], None, 0.99)?),
        Arc::new(LowRankLaplace::fit(
            &log_likelihood,
            prior.clone(),
            None,
            Truncation::default(),
            &Silent,
        )?),
        prior,
    ])
}

fn mixed_bases() -> Result<Vec<Basis>> {
    Ok(vec![Basis::fourier(1)?, Basis::lagrange_p(2, 2)?, Basis::legendre(2)?])
}

/// Uses a map in every way, and keeps the bits of what it gives.
fn exercise(map: &dyn Map) -> Vec<Option<Vec<u64>>> {
    let rs: Vec<f64> = (0..9 * map.dim()).map(|i| 6.0 * (i as f64).sin()).collect();
    let xs = map.eval_irt(&rs).map_or(rs.clone(), |image| image.points);
    let mut gradients = vec![1.0; rs.len()];
    let answers = [
        map.eval_irt(&rs).map(|image| [image.points, image.potentials].concat()),
        map.eval_rt(&xs).map(|image| image.points),
        map.eval_potential(&xs),
        map.eval_rt_jac(&xs),
        map.pull_back_gradients(&rs, &xs, &mut gradients).map(|()| gradients),
        map.marginal(Subset::First, 1).and_then(|marginal| marginal.random(3, 1)),
        map.marginal(Subset::Last, 1).and_then(|marginal| marginal.random(3, 1)),
    ];
    answers.map(|answer| Some(answer.ok()?.into_iter().map(f64::to_bits).collect())).into()
}

#[test]
fn every_kind_comes_back_with_the_same_bits_and_saves_to_the_same_bytes() {
    for map in &*MAPS {
        let bytes = to_bytes(&**map).unwrap();
        let loaded = SavedMap::from_bytes(&bytes).unwrap().into_map();
        assert!(exercise(&**map)[0].is_some());
        assert_eq!(exercise(&*loaded), exercise(&**map));
        assert_eq!((loaded.names(), loaded.warnings()), (map.names(), map.warnings()));
        assert!(to_bytes(&*loaded).unwrap() == bytes);
    }
}

#[test]
fn a_file_with_changed_bytes_is_refused_or_is_the_same_map() {
    let stream = &mut stream(1, Purpose::Draws, 0);
    for map in &*MAPS {
        let (whole, answers) = (to_bytes(&**map).unwrap(), exercise(&**map));
        for _ in 0..300 {
            let (mut bytes, at) = (whole.clone(), stream.random_range(0..whole.len()));
            match stream.random_range(0..4) {
                0 => bytes.truncate(at),
                1 => bytes[at] = *b"0123456789-e[]{}\",".choose(stream).unwrap(),
                2 => bytes.insert(at, stream.random()),
                _ => bytes[at] ^= 1 << stream.random_range(0..8),
            }
            if let Ok(loaded) = SavedMap::from_bytes(&bytes) {
                assert_eq!(exercise(&*loaded.into_map()), answers);
            }
        }
    }
}

/// Changes one thing, somewhere in the tree.
fn mutate(record: &mut Record, stream: &mut Stream) {
    const NUMBERS: [f64; 9] = [0.0, -1.0, 1.0, 3.0, 1e-310, 7e4, 1e300, -1e300, f64::NAN];
    if let Some(part) = record.parts.values_mut().flatten().choose(stream)
        && stream.random_bool(0.8)
    {
        return mutate(part, stream);
    }
    let number = *NUMBERS.choose(stream).unwrap();
    let array = record.arrays.values_mut().choose(stream);
    let (value, list) =
        (record.values.values_mut().choose(stream), record.parts.values_mut().choose(stream));
    match (stream.random_range(0..7), array, value, list) {
        (0, Some((_, numbers)), ..) => numbers.fill(number),
        (1, Some((shape, numbers)), ..) => {
            *shape.iter_mut().choose(stream).unwrap() = stream.random_range(0..5);
            numbers.resize(shape.iter().product(), 1.0);
        }
        (2, Some((shape, _)), ..) => shape.reverse(),
        (3, .., Some(list)) => drop(list.pop()),
        (4, .., Some(list)) => list.extend(list.first().cloned()),
        (5, _, Some(value), _) | (_, None, Some(value), _) => mutate_value(value, number, stream),
        (_, Some((_, numbers)), ..) => {
            numbers.iter_mut().choose(stream).map_or((), |x| *x = number)
        }
        _ => {
            record.kind = ["affine", "lifted", "train", "dirt"].choose(stream).unwrap().to_string()
        }
    }
}

fn mutate_value(value: &mut Value, number: f64, stream: &mut Stream) {
    let inner = match value {
        Value::Array(items) => items.iter_mut().choose(stream),
        Value::Object(fields) => fields.values_mut().choose(stream),
        _ => None,
    };
    if let Some(inner) = inner.filter(|_| stream.random_bool(0.9)) {
        return mutate_value(inner, number, stream);
    }
    let choices = [json!(number), json!(number as u64), json!(true), json!([])];
    *value = choices.choose(stream).unwrap().clone();
}

#[test]
fn an_inconsistent_file_with_a_valid_checksum_never_panics() {
    let (stream, mut outcomes) = (&mut stream(2, Purpose::Draws, 0), [0; 2]);
    for map in &*MAPS {
        for _ in 0..400 {
            let mut record = map.record().unwrap();
            (0..stream.random_range(1..3)).for_each(|_| mutate(&mut record, stream));
            let loaded = SavedMap::from_bytes(&file::write(record).unwrap());
            outcomes[usize::from(loaded.map(|map| exercise(&*map.into_map())).is_ok())] += 1;
        }
    }
    assert!(outcomes.iter().all(|&count| count > 500), "{outcomes:?}");
}

#[test]
fn the_deepest_map_that_is_saved_also_loads() {
    let mut map: Arc<dyn Map> = Arc::new(Affine::standard(1).unwrap());
    let mut last = Vec::new();
    let refusal = loop {
        match to_bytes(&*map) {
            Ok(bytes) => last = bytes,
            Err(error) => break error.to_string(),
        }
        map = (0..73).fold(map, |map, _| Arc::new(Composition::new(map, Vec::new())));
    };
    assert!(refusal.contains("nest more than 512 deep"), "{refusal}");
    assert_eq!(
        SavedMap::from_bytes(&last).unwrap().into_map().eval_irt(&[2.0]).unwrap().points,
        [2.0]
    );
}

#[test]
fn an_inconsistent_ftt_never_panics() {
    let options = FttOptions { bases: mixed_bases().ok(), seed: Some(1), ..Default::default() };
    let function = |x: &[f64]| x.iter().sum::<f64>().cos();
    let ftt = Ftt::approximate(&function, &[[0.0, 1.0]; 3], &options, &Silent).unwrap();
    let (stream, mut outcomes) = (&mut stream(3, Purpose::Draws, 0), [0; 2]);
    for _ in 0..1000 {
        let mut record = ftt.record().unwrap();
        (0..stream.random_range(1..3)).for_each(|_| mutate(&mut record, stream));
        let used = Ftt::from_bytes(&file::write(record).unwrap()).and_then(|loaded| {
            let corner: Vec<f64> = loaded.bounds().iter().map(|side| side[1]).collect();
            Ok((loaded.integrate(), loaded.eval(&corner)?, loaded.round(0.1, None)?.eval(&corner)?))
        });
        outcomes[usize::from(used.is_ok())] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 100), "{outcomes:?}");
}
