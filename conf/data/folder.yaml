# <speaker>/..., or enroll/ and test/ folders of that form.
name: folder
