"""Bonds, stereochemistry, descriptors and scaffolds, against what a chemist knows."""

import itertools

import numpy as np
import pandas as pd
import pytest
from rdkit import Chem, rdBase
from rdkit.Chem import Crippen
from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

import mltk
from mltk.core.contract.family import load_family
from mltk.core.errors import MltkError
from mltk.core.io.tables import read_table
from mltk.core.settings import ReadOptions
from mltk.core.training.config import resolve_config
from mltk.core.training.prepare import prepare
from mltk.plugins.kinds.graph import molecules
from mltk.plugins.kinds.table import descriptors
from mltk.plugins.kinds.table.molecule_field import MoleculeField
from mltk.plugins.kinds.table.smiles import RDKitRelease

RINGS = ("", "c1ccccc1", "C1CCCCC1", "C1CC1", "c1ccncc1", "C1CCOC1", "c1ccsc1", "C1CCNCC1")


def table(*smiles):
    return read_table({"smiles": list(smiles)}, ReadOptions())


@pytest.fixture(scope="module")
def assays():
    """The target is the computed logP, plus terms for the temperature and for chirality."""
    parts = itertools.product("NOF", ("[C@H]", "[C@@H]"), range(2, 5), RINGS)
    frame = pd.DataFrame({"mol": [f"{a}{b}(C){'C' * n}{ring}" for a, b, n, ring in parts]})
    parsed = frame["mol"].map(Chem.MolFromSmiles)
    right = [Chem.FindMolChiralCenters(each)[0][1] == "R" for each in parsed]
    frame["celsius"] = np.random.default_rng(0).uniform(0, 40, len(frame)).round(1)
    frame["solvent"] = np.resize(["water", "oil", "oil", "ether", "water"], len(frame))
    return frame.assign(y=parsed.map(Crippen.MolLogP) + frame["celsius"] / 20 + np.array(right))


def test_bonds_and_the_chirality_of_known_molecules():
    def flags(smiles):
        graphs = molecules.read(table(smiles), "smiles", stereo=True).context
        parts = graphs.nodes, graphs.edge_features
        return {n: v for p in parts for n, v in zip(p.names, p.values.sum(0), strict=True) if v}

    for l_alanine in ("N[C@@H](C)C(=O)O", "C[C@H](N)C(=O)O"):
        assert flags(l_alanine)["chirality=S"] == 1 and "chirality=R" not in flags(l_alanine)
    assert flags("N[C@H](C)C(=O)O")["chirality=R"] == 1
    assert flags("C/C=C/C")["stereo=E"] == flags(r"C/C=C\C")["stereo=Z"] == 1
    assert not {"stereo=E", "stereo=Z"} & flags("CC=CC").keys()
    wanted = {"bond=aromatic": 6, "bond=single": 1, "bond=triple": 1, "conjugated": 8, "in_ring": 6}
    assert wanted.items() <= flags("N#Cc1ccccc1").items()


def test_words_are_not_molecules(caplog):
    cells = ["NO DATA", "CCO ethanol", "CC(=O) O", "N\tA", "*", "NO", "C[C@H](N)O |&1:1|"]
    items = molecules.read(table(*cells), "smiles").items
    assert items.tolist() == [-1, -1, -1, -1, -1, 0, 1]
    assert "'NO DATA' is not a SMILES that RDKit reads. A SMILES has no spaces" in caplog.text


def test_another_rdkit_is_refused_if_it_gives_other_numbers(monkeypatch, caplog):
    column = table("CCO", "CCCO", "c1ccccc1O")["smiles"]
    field, release = MoleculeField.fit(column), RDKitRelease.installed(molecules.measure)
    trained = rdBase.rdkitVersion
    assert field.release.version == release.version == trained
    monkeypatch.setattr(rdBase, "rdkitVersion", "2098.09.1")
    field.decode(column)
    assert f"RDKit {trained}, and 2098.09.1 agrees" in caplog.text
    monkeypatch.setattr(rdBase, "rdkitVersion", "2099.03.1")
    monkeypatch.setitem(descriptors._functions(), "MolWt", Crippen.MolLogP)
    with pytest.raises(MltkError, match=f"other values for 'MolWt'.*rdkit=={trained}"):
        field.decode(column)
    monkeypatch.setattr(molecules, "_HYBRIDS", ("SP", "SP3", "SP2"))
    with pytest.raises(MltkError, match="other values for 'hybridisation=SP2'"):
        molecules.read(column.table, "smiles", release=release)


def test_descriptors_and_counts_of_a_new_molecule(caplog):
    field = MoleculeField.fit(table("CCO", "CCCO", "CCCCO", "OCCO", "CCC", "c1ccccc1O")["smiles"])
    new = table("OCC(O)CO", "C(O)C(CO)O", "C1CC", "[H][H]", "C" * 501)["smiles"]
    glycerol, respelt, invalid, hydrogen, huge = field.decode(new)
    named = dict(zip(field.descriptors, glycerol, strict=False))
    assert named["MolWt"] == pytest.approx(92.094) and named["NumHDonors"] == 3
    assert named["TPSA"] == pytest.approx(3 * 20.23)
    # Three hydroxyls, two methylenes, and each with its neighbours, less what training lacked.
    assert {2, 3} <= set(glycerol[len(field.descriptors) :]) <= {0, 2, 3}
    np.testing.assert_allclose(glycerol, respelt, atol=1e-6)
    assert np.isinf(invalid).all() and not np.isinf(hydrogen).any()
    assert np.isnan(huge[0]) and np.nanmax(huge) == 499 and "over 500 atoms" in caplog.text


@pytest.mark.parametrize("family", ["gnn", "linear"])
def test_validation_by_scaffold(assays, family):
    common = pd.DataFrame({"mol": [f"{'C' * n}c1ccccc1" for n in range(1, 13)] * 12, "y": 1.5})
    rare = pd.DataFrame({"mol": [f"C1C{'C' * n}N1" for n in range(20)] * 3, "y": 0.5})
    frame = pd.concat([assays[["mol", "y"]], common, rare], ignore_index=True)
    given = {"data": frame, "smiles": "mol", "target": "y", "group": "scaffold"}
    prepared = prepare(resolve_config(load_family(family), given, None))
    scaffolds, held = (
        frame["mol"].map(MurckoScaffoldSmiles),
        frame.index.isin(prepared.split.held_out),
    )
    assert not set(scaffolds[held]) & set(scaffolds[~held]) and 0.13 < held.mean() < 0.3
    assert prepared.spec.preprocessor.layout == ("mol", "y")


def check_on_new_rows(model, assays, rmse):
    assert model.evaluate(assays)["rmse"] < rmse
    rows = [
        {"mol": smiles, "celsius": celsius, "solvent": "oil"}
        for smiles, celsius in [("N[C@H](C)CC", 5), ("C1CC", 5), ("N[C@@H](C)CC", 5), ("C", 5)]
    ]
    rows += [rows[0] | {"celsius": 35}, rows[0] | {"mol": "CC[C@@H](C)N"}]
    right, invalid, left, methane, warm, respelt = model.predict(rows)["prediction"]
    assert right - left > 0.4 and warm - right > 0.7 and respelt == pytest.approx(right, abs=1e-4)
    assert np.isnan(invalid) and np.isfinite(methane)
    adapter = model.adapter
    served = adapter.answer(adapter.items([adapter.example(), rows[0]]), model.call)
    assert served["prediction"][1] == pytest.approx(right, abs=1e-4)
    with pytest.raises(mltk.MltkError, match="'C1CC' is not a SMILES"):
        adapter.items(rows)


def test_a_graph_network_tells_mirror_images_apart_and_reads_other_columns(assays, cli, python):
    flags = {"conv": "dmpnn", "layers": 1, "descriptors": True, "other_columns": True}
    run = mltk.train("gnn", assays, smiles="mol", epochs=60, batch_size=16, width=32, **flags)
    model = mltk.load(mltk.export(run))
    assert [port["name"] for port in model.metadata["inputs"]] == [
        *("nodes", "edges", "graph", "edge_features", "descriptors", "celsius", "solvent")
    ]
    check_on_new_rows(model, assays, 0.3)
    assert "prediction [1]" in python(
        cli("inspect", run.path).stdout.split("onnxruntime alone:")[1]
    )


def test_trees_on_descriptors(assays):
    data = pd.concat([assays, assays[:1].assign(mol="nonsense")])
    flags = {"rounds": 100, "learning_rate": 0.2, "column_fraction": 1, "leaves": 4}
    model = mltk.load(mltk.export(mltk.train("trees", data, smiles="mol", **flags)))
    check_on_new_rows(model, assays, 0.2)
    effects = model.predict(assays[:1], explain=True).iloc[0]
    assert effects.filter(like="effect_").sum() == pytest.approx(effects["prediction"], abs=1e-3)
    assert "effect_mol" in effects


@pytest.mark.matrix
@pytest.mark.parametrize("members", [("gnn", "linear"), ("trees",)])
def test_auto_joins_graph_networks_and_table_families(assays, members):
    run = mltk.train("auto", assays, smiles="mol", member=members, max_time=90, processes=1)
    model = mltk.load(mltk.export(run))
    kept = {row["member"].split()[0] for row in model.metadata["details"]["members"]}
    assert kept <= set(members) and model.metadata["kind"] == "graph"
    check_on_new_rows(model, assays, 0.3)
