from keyaki.cli.demo.events import generate


def test_the_seed_decides_the_tables():
    assert generate(2000, seed=1) == generate(2000, seed=1) != generate(2000, seed=2)


def test_the_tables_agree_with_each_other():
    tables = generate(3000)
    events = tables["events"].to_pylist()
    views = {event["event_id"] for event in events if event["event_name"] == "page_view"}
    assert set(tables["timings"]["event_id"].to_pylist()) == views
    assert {event["user_id"] for event in events} <= set(tables["users"]["user_id"].to_pylist())
    for event in events:
        params = {param["key"]: param["value"] for param in event["params"]}
        assert params["page_location"]["string_value"].startswith("/")
        assert ("value" in params) == bool(event["items"]) == (event["event_name"] == "purchase")
        if event["items"]:
            total = sum(item["quantity"] * item["price"] for item in event["items"])
            assert params["value"]["double_value"] == total
