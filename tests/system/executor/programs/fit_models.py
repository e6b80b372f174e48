from concurrent.futures import ProcessPoolExecutor

from sklearn.tree import DecisionTreeClassifier

if __name__ == "__main__":
    points = [[n % 7, n % 11] for n in range(200)]
    labels = [x > y for x, y in points]
    models = [DecisionTreeClassifier(max_depth=depth, random_state=0) for depth in (1, 3, 5)]
    with ProcessPoolExecutor(1) as pool:
        for fitting in [pool.submit(model.fit, points, labels) for model in models]:
            print(fitting.result(), fitting.result().score(points, labels))
