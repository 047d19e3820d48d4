"""Each token is charged once, at its own price. The sums are written out, in millionths of a dollar."""

import json
import subprocess
import sys
from decimal import Decimal

import genai_prices
import pytest

from cortexfs.config.profiles import Price, Profile
from cortexfs.errors import CortexError
from cortexfs.providers.attempt import parser_for
from cortexfs.providers.catalog import Catalog
from cortexfs.providers.prices import Rates, cost_of, guess_tokens
from cortexfs.providers.usage import Usage, anthropic_usage, openai_usage, prompt_size
from cortexfs.record.attempts import Tokens

RATES = Rates.of(Price(*map(Decimal, ("3", "15", "0.3", "3.75", "6"))))
GUESSED = guess_tokens(4000)
PLAIN = {"prompt_tokens": 1000, "completion_tokens": 200}
CACHED = {"prompt_tokens_details": {"cached_tokens": 600}}
REASONED = {"completion_tokens_details": {"reasoning_tokens": 150}}

# The same work in each vendor's words. In: 400 fresh and 600 cached. Out: 50 of text, 150 of reasoning.
# 400 * 3 + 600 * 0.3 + 200 * 15 = 1200 + 180 + 3000 = 4380
SAME_WORK = {
    "reasoning inside the output": openai_usage(PLAIN | CACHED | REASONED | {"total_tokens": 1200}),
    "reasoning beside the output": openai_usage(
        PLAIN | CACHED | REASONED | {"completion_tokens": 50, "total_tokens": 1200}
    ),
    "reasoning only in the total": openai_usage(
        PLAIN | CACHED | {"completion_tokens": 50, "total_tokens": 1200}
    ),
    "cache hits and misses": openai_usage(
        PLAIN | REASONED | {"prompt_cache_hit_tokens": 600, "prompt_cache_miss_tokens": 400}
    ),
    "responses": openai_usage(
        {
            "input_tokens": 1000,
            "output_tokens": 200,
            "input_tokens_details": {"cached_tokens": 600},
            "output_tokens_details": {"reasoning_tokens": 150},
        }
    ),
    "cache beside the input": anthropic_usage(
        {
            "input_tokens": 400,
            "cache_read_input_tokens": 600,
            "output_tokens": 200,
            "output_tokens_details": {"thinking_tokens": 150},
            "service_tier": "standard",
        }
    ),
}


@pytest.mark.parametrize("way", SAME_WORK)
def test_every_way_of_counting_gives_the_same_tokens_and_cost(way):
    cost = cost_of(SAME_WORK[way], RATES, GUESSED)

    assert SAME_WORK[way].tokens == Tokens(input=400, cache_read=600, output=200, reasoning=150)
    assert cost.estimated == Decimal("0.004380")
    assert cost.basis == {"source": "profile", "input": "3", "cacheRead": "0.3", "output": "15"}


def test_cache_writes_are_priced_by_how_long_they_are_kept():
    kept = {"ephemeral_5m_input_tokens": 200, "ephemeral_1h_input_tokens": 100}
    raw = {
        "input_tokens": 10,
        "output_tokens": 20,
        "cache_creation_input_tokens": 300,
        "cache_creation": kept,
    }

    # 10 * 3 + 200 * 3.75 + 100 * 6 + 20 * 15 = 30 + 750 + 600 + 300 = 1680
    assert cost_of(anthropic_usage(raw), RATES, GUESSED).estimated == Decimal("0.001680")


def test_audio_has_its_own_prices():
    rates = Rates("test", RATES.base | {"audioInput": Decimal(40), "audioOutput": Decimal(80)})
    audio = {
        "prompt_tokens_details": {"audio_tokens": 100},
        "completion_tokens_details": {"audio_tokens": 50},
    }

    # 900 * 3 + 100 * 40 + 150 * 15 + 50 * 80 = 2700 + 4000 + 2250 + 4000 = 12950
    assert cost_of(openai_usage(PLAIN | audio), rates, GUESSED).estimated == Decimal("0.012950")


def test_a_reported_charge_and_a_subscription_are_kept_apart_from_the_estimate():
    usage = openai_usage(PLAIN | {"cost": 0.0071})
    cost, covered = cost_of(usage, RATES, GUESSED), cost_of(usage, RATES, GUESSED, "subscription")

    assert (cost.estimated, cost.reported) == (Decimal("0.006"), Decimal("0.0071"))
    assert (covered.estimated, covered.reported, covered.subscription_equivalent) == (
        None,
        None,
        Decimal("0.006"),
    )
    assert cost_of(usage, None, GUESSED).reported == Decimal("0.0071")


@pytest.mark.parametrize(
    ("usage", "why"),
    [
        (None, "no usage"),
        (openai_usage({"prompt_tokens": 0, "completion_tokens": 0}), "no usage"),
        (openai_usage({"prompt_tokens": 9}), "no usage"),
        (openai_usage(PLAIN, "priority"), "priority tier"),
        (
            anthropic_usage(
                {"input_tokens": 9, "iterations": [{"type": "fallback_message", "model": "other"}]}
            ),
            "had other do",
        ),
        (
            openai_usage(
                PLAIN | {"prompt_tokens_details": {"cache_write_tokens_details": {"ttl_12h_tokens": 5}}}
            ),
            "12-hour",
        ),
        (anthropic_usage({"input_tokens": 9, "output_tokens": 9, "speed": "fast"}), "fast tier"),
        (openai_usage(PLAIN | {"prompt_tokens_details": {"audio_tokens": 5, "cached_tokens": 5}}), "overlap"),
        (openai_usage(PLAIN | {"prompt_tokens_details": {"cached_tokens": 2000}}), "do not add up"),
        (openai_usage(PLAIN | {"prompt_tokens_details": {"audio_tokens": 5}}), "no audioInput price"),
    ],
)
def test_what_cannot_be_worked_out_is_unknown_with_a_guess(usage, why):
    cost = cost_of(usage, RATES, GUESSED)

    assert cost.estimated is None
    assert why in cost.unknown
    assert cost.guess > 0


@pytest.mark.parametrize(
    ("said", "charge"),
    [
        (
            {"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.02}},
            Decimal("0.021"),
        ),
        ({"cost": 0.001, "is_byok": True}, None),
        ({"cost_in_usd_ticks": 78_280_000}, Decimal("0.007828")),
    ],
)
def test_a_reported_charge_is_the_whole_charge(said, charge):
    assert openai_usage(PLAIN | said).reported == charge


def test_what_the_counts_at_the_top_leave_out_is_charged_too():
    listed, raw = Rates("table", RATES.base), {"input_tokens": 1000, "output_tokens": 200}
    steps = [raw | {"type": "compaction"}, raw | {"type": "message"}]

    assert cost_of(anthropic_usage(raw), listed, GUESSED).estimated == Decimal("0.006")
    assert cost_of(anthropic_usage(raw | {"iterations": steps}), listed, GUESSED).estimated == Decimal(
        "0.012"
    )
    assert cost_of(anthropic_usage(raw | {"inference_geo": "us"}), listed, GUESSED).estimated == Decimal(
        "0.0066"
    )
    assert cost_of(openai_usage(PLAIN, "priority"), listed, GUESSED).guess == Decimal("0.012")


@pytest.mark.parametrize(
    ("model", "url", "listed"),
    [
        ("anthropic/claude-sonnet-4-6", None, "anthropic/claude-sonnet-4-6"),
        ("claude-sonnet-4-6[1m]", None, "anthropic/claude-sonnet-4-6"),
        (
            "models/gemini-2.5-pro",
            "https://generativelanguage.googleapis.com/v1beta/openai",
            "google/gemini-2.5-pro",
        ),
    ],
)
def test_a_model_is_found_as_programs_and_vendors_spell_it(home, model, url, listed):
    assert Catalog(home).rates(Profile("p", model=model, base_url=url)).source.endswith(listed)


def test_a_free_model_costs_nothing_whatever_it_reports():
    free = Rates.of(Price(Decimal(0), Decimal(0)))

    assert [cost_of(usage, free, GUESSED).estimated for usage in (None, openai_usage(PLAIN | CACHED))] == [
        0,
        0,
    ]


def test_an_embedding_is_charged_for_its_input():
    parser = parser_for("embedding")
    parser.feed(json.dumps({"data": [], "usage": {"total_tokens": 7}}).encode())

    assert cost_of(parser.finish().usage, RATES, GUESSED).estimated == Decimal("0.000021")


@pytest.mark.parametrize("fresh", [1000, 300_000])
@pytest.mark.parametrize(
    ("model", "seller"),
    [("claude-sonnet-4-5-20250929", "anthropic"), ("gpt-5", "openai"), ("gemini-2.5-pro", "google")],
)
def test_table_prices_agree_with_the_tables_own_calculator(home, model, seller, fresh):
    tokens = Tokens(input=fresh, cache_read=5000, cache_write=700, output=300)
    theirs = genai_prices.Usage(
        input_tokens=prompt_size(tokens), cache_read_tokens=5000, cache_write_tokens=700, output_tokens=300
    )
    rates = Catalog(home).rates(Profile("p", model=model, base_url="http://127.0.0.1:1/v1"))

    cost = cost_of(Usage({}, tokens), rates, GUESSED)

    assert cost.estimated == genai_prices.calc_price(theirs, model, provider_id=seller).total_price
    assert cost.basis["source"].startswith("genai-prices")


def test_a_model_without_a_price_says_how_to_set_one(home):
    with pytest.raises(CortexError, match=r'"price": \{"input"'):
        Catalog(home).require_price(Profile("p", model="home-made"))


def test_a_kept_answer_spares_the_table_and_a_damaged_one_is_replaced(home):
    probe = (
        "import sys; from cortexfs.providers.catalog import *\n"
        "rates = Catalog(Home.locate()).rates(Profile('p', model='gpt-5'))\n"
        "print(rates.base['input'], 'genai_prices' in sys.modules)"
    )
    home.meta.mkdir(parents=True)
    (home.meta / "prices.json").write_text("{broken")

    first, second = (
        subprocess.check_output([sys.executable, "-c", probe], text=True).split() for _ in range(2)
    )

    assert (first[1], second) == ("True", [first[0], "False"])
