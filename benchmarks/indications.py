"""How well each score recovers true indications, against gensim and Spark ML Word2Vec on the same histories.

    python -m benchmarks.indications [--worlds NAME...] [--cache DIR] [--only PEER]

The peers are slow, so their vectors are kept in the cache. `synthea` needs RXCOHORT_DATA.
"""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

import rxcohort
from benchmarks import word2vec_peers
from benchmarks.worlds import sample
from rxcohort.embedding.evaluation import AREAS, overall_areas
from rxcohort.embedding.reference import COLUMNS, match_reference
from rxcohort.embedding.vectors import cosine_similarity
from rxcohort.embedding.vocabulary import choose_vocabulary
from rxcohort.session import spark_session
from rxcohort.settings.embedding import EmbeddingSettings
from rxcohort.simulator import Scenario

#: Timelines, codes, true (drug, diagnosis) pairs and settings.
World = tuple[pa.RecordBatch, pd.DataFrame, pd.DataFrame, EmbeddingSettings]


def simulated(people: int, side_effects: bool, seed: int) -> World:
    drawn = sample(Scenario(side_effects=side_effects), seed, seed, people)
    return drawn.timelines, drawn.codes, drawn.indications, EmbeddingSettings()


def synthea() -> World:
    folder = Path(os.environ["RXCOHORT_DATA"]).resolve() / "synthea"
    conf = yaml.safe_load((Path(__file__).parents[1] / "conf/synthea.yaml").read_text())
    with spark_session({}) as spark, tempfile.TemporaryDirectory() as warehouse:
        project = rxcohort.open(conf | {"warehouse": warehouse, "source": conf["source"] | {"path": folder}}, spark)
        project.run("ingest")
        people = project.table("timelines").orderBy("person_id").toArrow()
        codes = project.table("codes").orderBy("code_id").toPandas()
    fills = pd.read_csv(folder / "medications.csv.gz", dtype=str)
    pairs = pd.DataFrame({"drug": fills["med_code"], "diagnosis": fills["med_reason_code"]}).dropna().drop_duplicates()
    return people.combine_chunks().to_batches()[0], codes, pairs, project.settings.embedding


# Nothing was tuned on a seed of 1000 or above.
WORLDS = {
    "20k": partial(simulated, 20_000, True, 1000),
    "20k-no-side-effects": partial(simulated, 20_000, False, 1001),
    "200k": partial(simulated, 200_000, True, 1002),
    "200k-no-side-effects": partial(simulated, 200_000, False, 1003),
    "synthea": synthea,
}


def gensim(timelines: pa.RecordBatch, vocabulary: pd.Series, window: int = 5) -> pd.DataFrame:
    return word2vec_peers.gensim_vectors(timelines["codes"], vocabulary.to_numpy(), workers=1, window=window)


def spark_ml(timelines: pa.RecordBatch, vocabulary: pd.Series) -> pd.DataFrame:
    with spark_session({}) as spark, tempfile.TemporaryDirectory() as folder:
        pq.write_table(pa.table({"codes": timelines["codes"]}), f"{folder}/codes.parquet", row_group_size=10_000)
        return word2vec_peers.spark_ml_vectors(spark.read.parquet(folder), vocabulary.to_numpy())


PEERS = {"gensim": gensim, "spark_ml": spark_ml}


def peer_vectors(peer: str, world: World, cached: Path) -> pd.DataFrame:
    timelines, codes, _, settings = world
    if not cached.exists():
        PEERS[peer](timelines, choose_vocabulary(codes, settings)["code_id"]).rename(columns=str).to_parquet(cached)
    return pd.read_parquet(cached)


def compare(world: World, peers: dict[str, pd.DataFrame]) -> pd.DataFrame:
    from benchmarks.kernel_embedding import embed, score_pairs

    timelines, codes, pairs, settings = world
    embeddings, _ = embed(timelines, codes, settings)
    listed = pairs[["drug", "diagnosis"]].set_axis(COLUMNS[:2], axis=1).reindex(columns=COLUMNS)
    reference = match_reference(listed, embeddings[embeddings["role"] == "indication"], "the truth")
    print(f"{reference.is_true.sum():,} true pairs among {reference.is_true.shape} diagnoses x drugs")
    scores = score_pairs(timelines, codes, embeddings, reference)
    for peer, vectors in peers.items():
        scores[peer] = cosine_similarity(
            *(vectors.loc[ids].to_numpy() for ids in (reference.diagnoses, reference.drugs))
        )
    return pd.DataFrame([overall_areas(score, reference) for score in scores.values()], list(scores), AREAS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", nargs="+", choices=WORLDS, default=list(WORLDS))
    parser.add_argument("--cache", type=Path, default=Path("out/peers"))
    parser.add_argument("--only", choices=PEERS, help="only fill the cache for this peer")
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    for name in arguments.worlds:
        print(name, flush=True)
        world = WORLDS[name]()
        wanted = [arguments.only] if arguments.only else PEERS
        peers = {peer: peer_vectors(peer, world, arguments.cache / f"{name}-{peer}.parquet") for peer in wanted}
        if not arguments.only:
            print(compare(world, peers).to_string(float_format="%.4f"))


if __name__ == "__main__":
    main()
