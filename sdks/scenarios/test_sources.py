"""An agent that is written as code has trusted context, knowledge, memory and skills."""

from harness import World, until


def test_a_turn_keeps_its_sources_through_a_crash_and_the_next_turn_gets_the_changes(world: World) -> None:
    def add_skill(name: str) -> None:
        world.upload(f"shop/files/{name}/SKILL.md", f"---\nname: {name}\ndescription: Sews {name}.\n---\nFold twice.")

    def sources(conversation: str, user: str) -> object:
        return world.send('[{"show": "sources"}]', conversation, agent="scholar", principal={"user": user}).results()[0]

    world.upload("shop/files/returns.md", "Parcels go back within a month.")
    add_skill("hems")
    world.api("PUT", "/users/ann/memory/files/notes.md", {"text": "Lives in Lyon."})
    world.api("PUT", "/conversations/c", {"instructions": "Be formal.", "timezone": "Europe/Paris"})
    worker = world.start()
    until(lambda: world.api("GET", "/search?query=parcel&folder=shop")["items"], "the index")
    orders = '[{"remember": "Wears size 38."}, {"cite": "parcel"}, {"read_skill": "hems"}, {"quote": "held"}]'
    turn = world.send(orders, "c", agent="scholar", principal={"user": "ann"})
    world.reached("held")
    worker.kill()
    add_skill("darts")
    world.api("PUT", "/conversations/c", {"instructions": "Be brief.", "timezone": "Asia/Tokyo"})
    world.open("held")
    world.start()

    _, cited, skill, quoted = turn.results()
    assert (cited, "Fold twice." in skill, world.counts("held")) == ("shop/returns.md", True, [2])
    assert quoted == ["Be formal.", "Europe/Paris", ["Lives in Lyon."], ["hems"]]
    assert sources("c", "ann") == ["Be brief.", "Asia/Tokyo", ["Lives in Lyon.", "Wears size 38."], ["darts", "hems"]]
    assert sources("other", "bob") == [None, None, [], ["darts", "hems"]]
    assert world.run({"show": "sources"}).results() == [["Be brief.", "Asia/Tokyo", [], []]]
