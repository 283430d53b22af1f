"""Routes of administration: one word for each, read from a route column or from a product's name."""

import re
from collections.abc import Sequence

from rxcohort.claims.spelling import without_brand, words

LOCAL_ROUTES = ("topical", "ophthalmic", "otic", "nasal", "inhaled", "vaginal", "dental", "intrauterine", "irrigation")
SYSTEMIC_ROUTES = ("oral", "injection", "transdermal", "rectal", "implant")


def _by_spelling(**spellings: str) -> dict[str, str]:
    return {spelling: route for route, text in spellings.items() for spelling in text.split()}


def _any_of(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{pattern})\b")


_NAMES = _by_spelling(
    topical="topical cutaneous dermal",
    ophthalmic="ophthalmic ocular intraocular intravitreal intracameral conjunctival subconjunctival",
    otic="otic auricular",
    nasal="nasal intranasal",
    inhaled="inhaled inhalation inhalant nebulized nebulised",
    vaginal="vaginal intravaginal",
    dental="dental gingival periodontal subgingival",
    intrauterine="intrauterine",
    irrigation="irrigation intravesical",
    oral="oral sublingual buccal enteral",
    injection="injection injectable injected parenteral infusion intravenous intramuscular subcutaneous",
    transdermal="transdermal",
    rectal="rectal",
    implant="implant implantation",
)
# These are sure only in a route column.
_COLUMN_WORDS = _NAMES | _by_spelling(
    topical="tp top external skin",
    ophthalmic="op oph ophth od os ou eye eyes retrobulbar intracorneal subretinal suprachoroidal",
    otic="ot ear ears intratympanic transtympanic",
    nasal="nu nas nostril nostrils nares",
    inhaled="ih inh neb respiratory endotracheal intratracheal intrabronchial",
    vaginal="vg pv vag endocervical",
    dental="de dt mm mucous oropharyngeal swish",
    intrauterine="iu",
    irrigation="ir irr",
    oral="po sl bc ng og peg mouth swallow translingual nasogastric orogastric nasojejunal gastrostomy jejunostomy "
    "intragastric intraduodenal gtube jtube",
    injection="ij inj iv ivp ivpb ivpca im sc sq subq subcut id ed ep intradermal intrathecal epidural peridural "
    "intraarterial intraarticular intrasynovial intrabursal periarticular intralesional intraperitoneal intrapleural "
    "intravascular intracardiac intracoronary intracavernous intracavernosal intracaudal intraspinal intraosseous "
    "intraventricular subarachnoid infiltration perineural periphnerve",
    transdermal="td",
    rectal="pr rc rectum",
) | _by_spelling(  # OMOP concept ids
    topical="4263689",
    ophthalmic="4184451 40549429 4157760 4302785 4303409 4163770",
    otic="4023156",
    nasal="4262914",
    inhaled="40486069",
    vaginal="4057765",
    dental="4163765 4156704",
    intrauterine="4269621",
    irrigation="4186838",
    oral="4132161 4292110 4181897 4167540 4132711 4303795 4305834 4132254 4133177",
    injection="706184 4171047 4170113 4302612 4142048 4156706 4217202 4225555 4240824 4006860 4157758 "
    "4243022 4213522",
    transdermal="4262099",
    rectal="4290759",
    implant="706185",
)  # fmt: skip

# The first route whose pattern is found wins: a vaginal tablet is not oral, nor a gel capsule topical.
_FORMS = (
    ("ophthalmic", r"ophthalmic|ophth?|opth|intra(?:vitreal|ocular|cameral)|eye ?(?:ear )?(?:drops?|oint\w*|gel)"),
    ("otic", r"otic|ear ?(?:drops?|spray)"),
    ("nasal", r"(?:intra)?nasal(?! (?:decong\w*|congestion|allergy|relief|and|sinus))|nose drops"),
    ("inhaled", r"inhal(?:ation|ant|ers?|ed)?|nebuli[sz]\w+|nebs?|mdi|hfa|diskus|respimat|ellipta|handihaler"),
    ("vaginal", r"(?:intra)?vaginal|vag|pessar(?:y|ies)"),
    ("intrauterine", r"intrauterine|iud"),
    ("irrigation", r"irrigation|intravesical"),
    ("dental", r"dental|periodontal|mouth ?wash|toothpaste|(?:oral|mouth) (?:rinse|paste)|mucous membrane"),
    ("rectal", r"rectal|enemas?"),
    ("transdermal", r"transdermal"),
    ("implant", r"implants?"),
    ("injection", r"inj|inject(?:ions?|able|or)|autoinjector|infusion|intra(?:venous|muscular|thecal)|subcutaneous"),
    ("topical", r"topical|cutaneous|medicated (?:patch|pad|plaster|tape)"),
    ("oral", r"oral|sublingual|buccal|enteral|intestinal|chewable|lozenges?|troches?|syrup|elixir|odt"),
    ("oral", r"tab(?:let)?s?|cap(?:sule|let)?s?|gel(?:cap|tab)s?|(?:soft|liqui|liquid) ?gels?"),
    ("injection", r"pre ?filled (?:syringes?|pens?)|(?<!\bc )(?<!schedule )iv"),
    ("topical", r"creams?|ointments?|oint|lotion|shampoo|gel|jelly"),
)
_FORM_PATTERNS = [(route, _any_of(pattern)) for route, pattern in _FORMS]
# Gels and creams that are swallowed, injected or put somewhere else than on the skin.
_NOT_FOR_SKIN = _any_of(
    r"antacid|alumin\w+ (?:hydroxide|phosphate|carbonate)|magnesia|glucose|glutose|dextrose|silica|royal|tartar"
    r"|acthar|corticotropin|lanreotide|somatuline|leuprolide|hyaluron\w+|levodopa|diazepam|diastat|gel forming"
    r"|flavou?r\w*|(?:ice|vanilla|orange|strawberry|banana|cookies(?: and| n)?) cream"
)
_THROUGH_SKIN = _any_of(
    r"testosterone|androgel|testim|estradiol|estrogel|divigel|nitroglycerin|glyceryl trinitrate|nitro bid|oxybutynin"
    r"|nicotine|fentanyl|buprenorphine|clonidine|scopolamine|rivastigmine|rotigotine|selegiline|methylphenidate"
    r"|granisetron"
)
# Their gels and patches are often called transdermal, but act just under the skin.
_UNDER_SKIN = _any_of(r"diclofenac|ketoprofen|ibuprofen|lidocaine|prilocaine|capsaicin|menthol|salicylate")
# These are put in the nose, lungs, mouth or vagina to reach the blood.
_ABSORBED = _any_of(
    r"\w+triptan|dihydroergotamine|zavegepant|naloxone|nalmefene|butorphanol|fentanyl|nicotine|(?:es)?ketamine"
    r"|midazolam|diazepam|loxapine|levodopa|metoclopramide|desmopressin|calcitonin|nafarelin|glucagon|insulin"
    r"|cyanocobalamin|testosterone|nitroglycerin|glyceryl trinitrate|etonogestrel|segesterone|\w+flurane"
)
_BETWEEN_PRODUCTS = re.compile(r";|\) / ")


def route_named(word: str) -> str | None:
    """The route that a full word such as `intravenous` names, or None for any other text."""
    return _NAMES.get(word.strip().casefold())


def route_of(text: str) -> str | None:
    """The route that a route column's value gives, or None if it is unknown or lists local and systemic routes."""
    routes = [_column_route(part) for part in re.split(r"[;,/|]| or ", text.casefold().removesuffix(".0"))]
    if all(route in LOCAL_ROUTES for route in routes):
        return routes[0]
    return None if any(route in LOCAL_ROUTES for route in routes) else _first(routes, SYSTEMIC_ROUTES)


def route_in(text: str) -> str | None:
    """The route that a product's name or dose form tells, or None. A pack with a systemic product is systemic."""
    # A brand may name the complaint, as in "Oral Tablet [Nasal Care]".
    routes = [_product_route(words(part)) for part in _BETWEEN_PRODUCTS.split(without_brand(text))]
    return _first(routes, SYSTEMIC_ROUTES) or _first(routes, LOCAL_ROUTES)


def acts_locally(name: str, route: str | None) -> bool:
    """Whether the drug `name` stays where `route` puts it. Nasal fluticasone does, and nasal sumatriptan does not."""
    if route == "transdermal":
        return bool(_UNDER_SKIN.search(words(name)))
    if route == "topical":
        return not _THROUGH_SKIN.search(words(name))
    if route in ("nasal", "inhaled", "dental", "vaginal"):
        return not _ABSORBED.search(words(name))
    return route in LOCAL_ROUTES


def _first(routes: Sequence[str | None], among: Sequence[str]) -> str | None:
    return next((route for route in routes if route in among), None)


def _column_route(text: str) -> str | None:
    plain = words(text).replace("intra ", "intra").replace("sub ", "sub").replace("per os", "oral")
    routes = [_COLUMN_WORDS.get(word) for word in plain.split()]
    # The place outranks the manner: "oral inhalation", "intravitreal injection", "external ear".
    place = _first(routes, ("ophthalmic", "otic", "nasal", "inhaled", "vaginal", "implant"))
    if place == "nasal" and "tube" in plain:
        return "oral"
    return place or _first(routes, SYSTEMIC_ROUTES) or _first(routes, LOCAL_ROUTES)


def _product_route(plain: str) -> str | None:
    route = next((route for route, pattern in _FORM_PATTERNS if pattern.search(plain)), None)
    if route != "topical":
        return route
    if _THROUGH_SKIN.search(plain):
        return "transdermal"
    return None if "topical" not in plain and _NOT_FOR_SKIN.search(plain) else route
