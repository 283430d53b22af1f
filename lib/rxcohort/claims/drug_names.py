"""What the name of a drug says: its ingredients, form and strength."""

import re
from collections.abc import Iterator

from rxcohort.claims.spelling import without_brand, words

# A slash also stands in strengths (5 mg/ml, 20 mEq / 1000 mL, 70/30) and in "w/".
_BETWEEN_INGREDIENTS = re.compile(
    r";| \+ | / (?![\d.]+ ?(?:ml|l|hr)\b)"
    r"|(?<=[a-z)])(?<!\bw)[/+] ?(?=[a-z])(?!(?:[md]?l|[mk]?g|mcg|h|hr|day|dose|actuat\w*|spray)\b)"
    r"|(?<=\d)/(?=[a-z]{5})(?!actuat|spray)",
    re.IGNORECASE,
)
# These may join ingredients too, but not surely enough to make two fills of one.
_PERHAPS_BETWEEN = re.compile(r"[,&|\\]|\b(?:and|with|plus)\b|\bw/| - ")
_RUN_TOGETHER = re.compile(r"(?<=[a-z]{3})\.(?=[a-z]{3})|(?<=[a-z]{6})(?=\d)|[_*?]")
_ABSENT_OR_DILUENT = re.compile(
    r"\b[a-z]+[- ]free\b(?! (?:base|acid))|\b(?:without|w/o|non)[- ]+[a-z]+"
    r"|\bin [\d.% ]*(?:iso-?osmotic |normal |sterile )?(?:dextrose|glucose|saline|sodium chloride|nacl|water)\b"
)
_JOINED = re.compile(r"[a-z]{3}(?:[-_,&|/+;\\]| (?:and|with|plus|[-&/+]) |, )[a-z]{3}|\d ?[a-z]* / ", re.IGNORECASE)
# The names of combinations shorten these. Left so, a user of the combination would be a new user of the drug.
_ABBREVIATIONS = {
    "apap": "acetaminophen",
    "asa": "aspirin",
    "cpm": "chlorpheniramine",
    "dm": "dextromethorphan",
    "gg": "guaifenesin",
    "hctz": "hydrochlorothiazide",
    "hcl": "hydrochloride",
    "hydrocod": "hydrocodone",
    "bit": "bitartrate",
    "ppa": "phenylpropanolamine",
    "pse": "pseudoephedrine",
}


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _either(text: str) -> str:
    return f"(?:{'|'.join(text.split())})"


_METALS = _set("sodium potassium calcium magnesium")
# A metal before one of these is an ingredient, wherever it stands.
_MINERAL_SALTS = _set(
    "chloride carbonate bicarbonate hydroxide oxide citrate sulfate sulphate acetate gluconate lactate nitrate "
    "fluoride iodide trisilicate glubionate aspartate glycinate glycerophosphate hydrox"
)
_SALTS = (_MINERAL_SALTS - {"fluoride", "iodide"}) | _set(
    "acid hydrochloride dihydrochloride hcl hydrobromide hbr bromide phosphate succinate tartrate bitartrate maleate "
    "malate fumarate mesylate mesilate besylate besilate tosylate oxalate tannate pamoate palmitate propionate "
    "dipropionate furoate valerate acetonide cypionate decanoate enanthate hyclate xinafoate benzoate bisulfate "
    "hydrate monohydrate dihydrate trihydrate anhydrous disodium sod tromethamine meglumine"
)
_FORMS = (
    "tablet tab capsule cap caplet softgel lozenge solution soln suspension susp syrup elixir liquid emulsion powder "
    "granules cream ointment oint lotion gel jelly foam paste shampoo patch system film spray aerosol drops inhaler "
    "injection injector syringe cartridge suppository enema insert ring implant mouthwash toothpaste rinse kit pack"
)
_FORM_QUALIFIERS = (
    "oral sublingual buccal topical transdermal ophthalmic ophth otic nasal vaginal rectal dental mucosal mucous "
    "membrane intrauterine irrigation inhalation inhalant injectable intravenous intramuscular subcutaneous eye ear "
    "extended delayed sustained immediate modified controlled release chewable disintegrating effervescent coated "
    "enteric metered dose dry prefilled auto pen medicated drug soft"
)
_UNITS = "mg mcg ug g gm meq mmol unt unit units iu"
_MEASURES = "ml l hr h day actuat dose"
_NO_INGREDIENT = _METALS | _SALTS | _set(f"{_FORMS} {_FORM_QUALIFIERS} {_UNITS} {_MEASURES}") | _set(
    "tablets capsules abuse deterrent er xr xl sr cr dr ec ir iv as in of for per free and with plus"
)  # fmt: skip
# A prefix makes another substance of the word after it, as in ethinyl estradiol.
_PREFIXES = _set("ethinyl ethynyl eth methyl hydroxy anti")
# The second word is the first one's salt, though elsewhere it is a drug.
_SALT_PAIRS = {"aspart protamine", "lispro protamine", "g procaine", "bacitracin zinc", "pyrithione zinc"}

_FORM = re.compile(
    rf"\b(?:{_either(_FORM_QUALIFIERS + ' ' + _FORMS)}[ -])*{_either(_FORMS)}s?\b(?! of\b)"
    rf"(?:(?:,| for)?(?:[ -]{_either(_FORM_QUALIFIERS + ' ' + _FORMS)}\b)+)?",
    re.IGNORECASE,
)
_NUMBER = r"(?:\d+(?:,\d{3})*(?:\.\d+)?|\.\d+)"
_STRENGTH = re.compile(
    rf"(?<![\d.]){_NUMBER}(?:[/-]{_NUMBER})* ?(?:%|{_either(_UNITS + ' micrograms?')}\b)"
    rf"(?:(?: ?/ ?| per )(?:{_NUMBER} ?)?{_either(_MEASURES)}\b|/(?:mg|g|gm)\b)?",
    re.IGNORECASE,
)


def ingredients(name: str) -> list[str]:
    """The parts of a combination's name, such as `metformin/sitagliptin`; for other drugs, the name."""
    return [part.strip() for part in _BETWEEN_INGREDIENTS.split(name) if part.strip()] or [name]


def may_be_combination(name: str) -> bool:
    """Whether a name joins words as combinations do, even in ways that are too doubtful for `ingredients`."""
    return _JOINED.search(name) is not None


def spelt_out(name: str) -> str:
    """A name in lower case, with its abbreviations in full. The ASA of 5-ASA is no aspirin."""
    lower = " ".join(name.lower().split())
    return re.sub(r"(?<!\w)(?<!\d-)[a-z]+", lambda word: _ABBREVIATIONS.get(word[0], word[0]), lower)


def drug_terms(name: str) -> set[str]:
    """Every text that finds a drug: each run of whole words that begins where an ingredient or a brand may begin."""
    given = _ABSENT_OR_DILUENT.sub(" ", _RUN_TOGETHER.sub(" ", name.casefold()))
    wholes = {*ingredients(given), *ingredients(spelt_out(given))}
    terms = {words(name)}
    for part in (part for whole in wholes for part in {whole, *_PERHAPS_BETWEEN.split(whole)}):
        tokens = words(part).split()
        for first, shortest in _beginnings(tokens):
            terms.update(" ".join(tokens[first:last]) for last in range(first + shortest, len(tokens) + 1))
    return terms


def form_in(name: str) -> str | None:
    """The dose form as a product's name writes it, such as `Extended Release Oral Tablet`; of several, the longest."""
    return max(_FORM.findall(without_brand(name).replace("_", " ")), key=len, default=None)


def strength_in(name: str) -> str | None:
    """The strength of each ingredient as a product's name writes it, such as `325 MG / 5 MG`."""
    return " / ".join(_STRENGTH.findall(without_brand(name))) or None


def _may_name(word: str) -> bool:
    return len(word) > 1 and word[0].isalpha() and word not in _NO_INGREDIENT and not word.startswith(("nda0", "nda2"))


def _beginnings(tokens: list[str]) -> Iterator[tuple[int, int]]:
    """Each position at which a term begins, with the number of words in the shortest term there."""
    leads = True
    for index, (before, word, after) in enumerate(zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False)):
        if word in _METALS:
            if after.endswith("ate") and after not in _SALTS:  # sodium valproate
                yield index, 2
            elif leads or _is_mineral(before, after):
                yield index, 1
        elif _may_name(word):
            if before not in _PREFIXES and f"{before} {word}" not in _SALT_PAIRS:
                yield index, 1
            if leads and index:  # 5-fluorouracil, oral rehydration salts
                yield 0, index + 1
            leads = False


def _is_mineral(before: str, after: str) -> bool:
    """Whether a metal between these two words is an ingredient of its own, and not the salt of an earlier one."""
    has_own_strength = after[:1].isdigit() and (before[:1].isdigit() or before in _UNITS.split())
    # Sodium phosphate straight after a drug is its ester, as with dexamethasone.
    return after in _MINERAL_SALTS or has_own_strength or (after == "phosphate" and before in _SALTS)
