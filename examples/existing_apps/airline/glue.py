from app import chat


async def agent(session):
    text, speaker = await chat(session.messages, session.vars["reference"])
    return {"output": text, "agent": speaker}
