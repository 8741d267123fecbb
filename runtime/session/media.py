from bandstand.runtime.session.feature import Feature


class Media(Feature):
    pass
