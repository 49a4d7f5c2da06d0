from app import chat


def agent(session):
    def confirm(call):
        return session.approve(call["name"], **call["args"])

    return chat(session.input, session.conversation_id, session.vars["guest"], confirm)
